// Package nftables is the default back end. A service is only elements in a
// few shared maps. Chains and sets are added by the nft program. Elements and removals
// go over netlink, so that a change of endpoints starts no process.
package nftables

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"
	"sigs.k8s.io/knftables"

	"github.com/edgelb/edgelb/edge/dataplane"
	"github.com/edgelb/edgelb/edge/internal/nl"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// Backend implements dataplane.Backend and dataplane.Pinner.
type Backend struct {
	log     *slog.Logger
	nft     *program
	kernel  *socket
	watcher *watcher
	ruleset *ruleset
	gaps    model.KernelGaps
	pinning atomic.Bool
	written map[model.Family]essentials
}

// New fails, with the reason, on a node that cannot run the back end. It leaves nothing behind.
func New(ctx context.Context, log *slog.Logger) (*Backend, error) {
	nft, err := openNFT(ctx, log)
	if err != nil {
		return nil, err
	}
	b := &Backend{log: log, nft: nft}
	if err := b.findGaps(ctx); err != nil {
		return nil, err
	}
	if b.kernel, err = openSocket(); err != nil {
		return nil, err
	}
	if mayMisreadPorts() {
		b.checkIPv6Pins(ctx)
	}
	if b.watcher, err = newWatcher(b.kernel); err != nil {
		return nil, errors.Join(err, b.kernel.close())
	}
	return b, nil
}

// Sync implements dataplane.Backend.
func (b *Backend) Sync(ctx context.Context, rules *plan.Rules) (bool, error) {
	// A rule is known by its comment, so one that was edited in place looks right.
	edited := b.watcher.reset()
	b.ruleset = nil // let the old one go before the new one is built
	b.ruleset = newRuleset(rules, b.gaps)
	for _, t := range b.ruleset.all {
		if err := b.adopt(t, edited); err != nil {
			return false, fmt.Errorf("read table %s %s: %w", t.family, TableName, err)
		}
	}
	tx := b.grown()
	if err := b.run(ctx, tx); err != nil {
		if err := b.recreate(ctx, rules, tx, err); err != nil {
			return false, err
		}
	}
	for family, t := range b.ruleset.byFamily {
		if err := b.importAffinities(dialects[family], t, rules); err != nil {
			b.log.Warn("some clients lose their session affinity in this upgrade", "family", family, "error", err)
		}
	}
	wrote, err := b.finish(ctx, &rules.Host)
	return wrote || tx.NumOperations() > 0, err
}

func (b *Backend) adopt(t *table, distrustRules bool) error {
	found, err := b.kernel.inventory(t.protocol)
	if err != nil {
		return err
	}
	if distrustRules {
		for name := range found.chains {
			found.chains[name] = ""
		}
	}
	t.believe(found)
	for name, set := range t.sets {
		if !found.sets[name] || set.dynamic {
			continue
		}
		set.before = map[string]heldValue{}
		matched := make(map[string]struct{}, len(set.elements))
		err := b.kernel.dumpElements(t.protocol, set.setSpec, func(e dumpedElement) {
			if held, wanted := set.elements[e.key]; wanted && held.value == e.value {
				matched[e.key] = struct{}{}
			} else {
				set.before[e.key] = heldValue{e.value, 1}
			}
		})
		if err != nil {
			return err
		}
		for key := range set.elements {
			_, same := matched[key]
			if _, differs := set.before[key]; !same && !differs {
				set.before[key] = heldValue{}
			}
		}
	}
	return nil
}

// recreate replaces the tables whole, if what they hold is all that stands in the way.
func (b *Backend) recreate(ctx context.Context, rules *plan.Rules, failed *knftables.Transaction, cause error) error {
	b.ruleset = newRuleset(rules, b.gaps)
	tx, existing := b.nft.NewTransaction(), b.kernel.ownTables()
	for _, t := range b.ruleset.all {
		if t.wanted() || slices.Contains(existing, t.protocol) {
			tx.Add(t.object())
			tx.Delete(t.object())
		}
		t.grow(tx)
	}
	if !refused(b.nft.Check(ctx, failed)) || b.nft.Check(ctx, tx) != nil {
		return cause
	}
	b.log.Warn("replacing edgelb's nftables tables, which could not be repaired in place", "cause", cause)
	return b.run(ctx, tx)
}

// Apply implements dataplane.Backend.
func (b *Backend) Apply(ctx context.Context, rules *plan.Rules, change plan.RulesChange) error {
	b.ruleset.change(change.Frontends, b.ruleset.fragmentOf)
	if change.Host {
		b.ruleset.holdDenied(rules.Host.Denied)
	}
	for _, t := range b.ruleset.all {
		t.baseStale = t.baseStale || change.Host
	}
	return b.write(ctx, &rules.Host)
}

// write gives the kernel what has changed in the ruleset.
func (b *Backend) write(ctx context.Context, host *plan.Host) error {
	b.ruleset.refreshBase(host)
	if err := b.run(ctx, b.grown()); err != nil {
		return err
	}
	_, err := b.finish(ctx, host)
	return err
}

func (b *Backend) grown() *knftables.Transaction {
	tx := b.nft.NewTransaction()
	for _, t := range b.ruleset.all {
		t.grow(tx)
	}
	return tx
}

// finish changes all elements at once, which is when traffic sees the change,
// and then removes the chains and sets that they no longer need.
func (b *Backend) finish(ctx context.Context, host *plan.Host) (wrote bool, err error) {
	var elements, removals batch
	for _, t := range b.ruleset.all {
		if gone, added := t.elementChanges(); t.wanted() {
			elements.elements(unix.NFT_MSG_DELSETELEM, t.protocol, gone, 0)
			elements.elements(unix.NFT_MSG_NEWSETELEM, t.protocol, added, 0)
		}
	}
	if err := b.watcher.commit(&elements); err != nil {
		return false, fmt.Errorf("write nftables elements: %w", err)
	}
	tx := b.nft.NewTransaction()
	for _, t := range b.ruleset.all {
		t.prune()
		t.refreshBase(host)
		t.prune()
		t.grow(tx)
		t.elementChanges() // the base has the same elements as before
		t.shrink(&removals)
	}
	b.noteWritten()
	b.pinning.Store(b.ruleset.egress.has(reportedPins))
	if err := b.run(ctx, tx); err != nil {
		return false, err
	}
	if err := b.watcher.commit(&removals); err != nil {
		return false, fmt.Errorf("remove nftables chains and sets: %w", err)
	}
	return !elements.empty() || tx.NumOperations() > 0 || !removals.empty(), nil
}

func (b *Backend) run(ctx context.Context, tx *knftables.Transaction) error {
	if tx.NumOperations() == 0 {
		return nil
	}
	script := tx.String()
	if err := b.watcher.runNFT(len(script), func() error { return b.nft.Run(ctx, script) }); err != nil {
		return fmt.Errorf("nft: %w", err)
	}
	return b.kernel.deleteTable(unix.NFPROTO_IPV4, scratchTable)
}

// Drifted implements dataplane.Backend.
func (b *Backend) Drifted(context.Context) (bool, error) { return b.watcher.drifted(), nil }

// Counters implements dataplane.Backend.
func (b *Backend) Counters(context.Context, []plan.FrontendKey) (map[plan.FrontendKey]dataplane.Counters, error) {
	kernel, err := openSocket()
	if err != nil {
		return nil, err
	}
	defer kernel.close()
	all := map[plan.FrontendKey]dataplane.Counters{}
	for family, protocol := range map[model.Family]uint8{model.IPv4: unix.NFPROTO_IPV4, model.IPv6: unix.NFPROTO_IPV6} {
		d := dialects[family]
		for set, store := range map[portSet]func(*dataplane.Counters, dumpedElement){
			d.connections: func(c *dataplane.Counters, e dumpedElement) { c.Connections = e.packets },
			d.incoming:    func(c *dataplane.Counters, e dumpedElement) { c.PacketsIn, c.BytesIn = e.packets, e.bytes },
			d.outgoing:    func(c *dataplane.Counters, e dumpedElement) { c.PacketsOut, c.BytesOut = e.packets, e.bytes },
			d.rateDrops:   func(c *dataplane.Counters, e dumpedElement) { c.RateDrops = e.packets },
			d.deniedDrops: func(c *dataplane.Counters, e dumpedElement) { c.DeniedDrops = e.packets },
			d.excessDrops: func(c *dataplane.Counters, e dumpedElement) { c.ExcessDrops = e.packets },
		} {
			for _, half := range []*setSpec{set.single, set.ranged} {
				err := kernel.dumpElements(protocol, half, func(e dumpedElement) {
					key := frontendKeyOf(d.address, e.key)
					counters := all[key]
					store(&counters, e)
					all[key] = counters
				})
				if err != nil && !errors.Is(err, unix.ENOENT) { // a set exists only while a service uses it
					return nil, fmt.Errorf("read %s: %w", half.name, err)
				}
			}
		}
	}
	return all, nil
}

// Close implements dataplane.Backend.
func (b *Backend) Close() error { return errors.Join(b.watcher.close(), b.kernel.close()) }

// Cleanup removes edgelb's tables. It needs no nft program.
func Cleanup() error {
	kernel, err := openSocket()
	if errors.Is(err, unix.EPROTONOSUPPORT) {
		return nil
	} else if err != nil {
		return err
	}
	if err = kernel.deleteTable(unix.NFPROTO_IPV4, scratchTable); nl.Unsupported(err) {
		err = nil // a kernel without nf_tables has none
	}
	for _, protocol := range kernel.ownTables() {
		err = errors.Join(err, kernel.deleteTable(protocol, TableName))
	}
	return errors.Join(err, kernel.close())
}
