// Package iptables is the back end for hosts that cannot use nftables, and the
// one iptables rule that the nftables back end needs too.
//
// A ruleset holds, as text, the chains that one family should have. The host
// and each frontend contribute chains of their own, and rules to lookup trees
// that keep a packet's path logarithmic in the number of services. A change
// rewrites the chains whose text differs, with iptables-restore --noflush.
package iptables

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/edgelb/edgelb/edge/dataplane"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// Backend keeps the rules of one iptables variant equal to a plan.
type Backend struct {
	log    *slog.Logger
	stacks []*stack
	accept *ForwardAccept
	// abandoned is the other variant, until it is known to hold no old rules.
	abandoned    installation
	lostFamilies []model.Gap
}

// ErrBehindCalico is Sync's error on a node where the rules are written, but replies do not reach them.
var ErrBehindCalico = fmt.Errorf("replies cannot be routed back to their edge, because Calico accepts them first in the mangle table; %w",
	model.Fix("set iptablesMangleAllowAction: Return in the FelixConfiguration, or use --dataplane nftables"))

var _ dataplane.Backend = (*Backend)(nil)

// stack is the back end's state for one family.
type stack struct {
	programs *programs
	watcher  watcher
	wanted   *ruleset // nil until the first Sync
	probed   bool
	gaps     []model.Gap
	// suspect says that someone else has written since the last comparison.
	suspect        bool
	nextComparison time.Time
	behindCalico   bool
}

// New picks the variant that the host uses. It fails, with the reason, if a
// program is missing, or a module without which IPv4 has no rules.
func New(ctx context.Context, log *slog.Logger, families []model.Family) (*Backend, error) {
	found, err := findInstallations(ctx, families)
	if err != nil {
		return nil, err
	}
	chosen, reason, err := choose(ctx, found)
	if err != nil {
		return nil, err
	}
	b := &Backend{log: log, abandoned: slices.Concat(slices.Concat(found[:chosen], found[chosen+1:])...)}
	v := found[chosen][0].variant
	shared := newWatcher(v, families[0], tables...)
	for i, p := range found[chosen] {
		s := &stack{programs: p, watcher: shared}
		err := s.probeUnlessInUse(ctx)
		if missing, ok := errors.AsType[moduleError](err); ok && p.family == model.IPv6 && i > 0 {
			b.lostFamilies = append(b.lostFamilies, missing.Gap)
			continue
		} else if err != nil {
			return nil, err
		}
		if i > 0 && v == variantLegacy { // nf_tables has one generation for all families
			s.watcher = newWatcher(v, p.family, tables...)
		}
		b.stacks = append(b.stacks, s)
	}
	log.Info("using iptables", "variant", v, "reason", reason)
	return b, nil
}

// Sync compares the kernel with rules and rewrites the chains that differ.
func (b *Backend) Sync(ctx context.Context, rules *plan.Rules) (changed bool, err error) {
	if err := b.notice(); err != nil {
		return false, err
	}
	for _, s := range b.stacks {
		s.wanted = newRuleset(rules, s.programs.family)
		e, err := s.compare(ctx)
		if err == nil {
			err = b.write(ctx, s, e)
		}
		changed = changed || len(e) > 0
		if err != nil {
			return changed, err
		}
	}
	for _, p := range b.abandoned {
		if err := p.cleanup(ctx, true); err != nil {
			return changed, err
		}
	}
	b.abandoned = nil
	accepted, err := b.ensureAccept(ctx, &rules.Host)
	if err == nil && slices.ContainsFunc(b.stacks, func(s *stack) bool { return s.behindCalico }) {
		err = ErrBehindCalico
	}
	return changed || accepted, err
}

// Apply rewrites the chains that the change touches.
func (b *Backend) Apply(ctx context.Context, rules *plan.Rules, change plan.RulesChange) error {
	if b.accept == nil {
		return errors.New("iptables: Apply before the first Sync")
	}
	for _, s := range b.stacks {
		var e edit
		s.wanted, e = s.wanted.apply(rules, change)
		if err := b.write(ctx, s, e); err != nil {
			return err
		}
	}
	if !change.Host {
		return nil
	}
	_, err := b.ensureAccept(ctx, &rules.Host)
	return err
}

// Drifted reports whether the kernel's rules differ from the last ones given.
// It runs no program unless someone else has written rules.
func (b *Backend) Drifted(ctx context.Context) (bool, error) {
	if b.accept == nil {
		return true, nil
	}
	if repaired, err := b.accept.Ensure(ctx, b.accept.external); repaired || err != nil {
		return repaired, err
	}
	if err := b.notice(); err != nil {
		return false, err
	}
	for _, s := range b.stacks {
		if !s.suspect || time.Now().Before(s.nextComparison) {
			continue
		}
		// Beside a busy CNI every check finds a suspect, so rest in proportion to the work.
		const restFactor, longestRest, negligible = 10, 10 * time.Second, 250 * time.Millisecond
		start := time.Now()
		if e, err := s.compare(ctx); len(e) > 0 || s.behindCalico || err != nil {
			s.suspect = true
			return err == nil, err
		}
		if took := time.Since(start); took > negligible {
			s.nextComparison = start.Add(min(restFactor*took, longestRest))
		}
	}
	return false, nil
}

// Close leaves the rules in the kernel.
func (b *Backend) Close() error { return nil }

// notice marks the families in which someone else may have written.
func (b *Backend) notice() error {
	answers := map[watcher]bool{}
	for _, s := range b.stacks {
		if _, asked := answers[s.watcher]; !asked {
			changed, err := s.watcher.changed()
			if err != nil {
				return err
			}
			answers[s.watcher] = changed
		}
		s.suspect = s.suspect || answers[s.watcher]
	}
	return nil
}

// compare returns the edit that would repair the kernel.
func (s *stack) compare(ctx context.Context) (edit, error) {
	actual, err := s.programs.snapshot(ctx)
	if err != nil {
		return nil, err
	}
	s.suspect, s.behindCalico = false, actual.calicoEndsMangle
	actual.ignoreForwardAccept()
	return actual.repair(s.wanted.chains.bodies, hooks), nil
}

func (b *Backend) write(ctx context.Context, s *stack, e edit) error {
	if len(e) == 0 {
		return nil
	}
	// Look first, or this write would hide one that came before it.
	if err := b.notice(); err != nil {
		return err
	}
	script := e.script()
	b.log.Debug("writing iptables rules", "family", s.programs.family, "tables", len(e), "bytes", len(script))
	if err := s.programs.restore(ctx, script); err != nil {
		return err
	}
	return s.watcher.wrote(e)
}

func (b *Backend) ensureAccept(ctx context.Context, host *plan.Host) (changed bool, err error) {
	if b.accept == nil || b.accept.marks != host.Marks {
		families := make([]model.Family, len(b.stacks))
		for i, s := range b.stacks {
			families[i] = s.programs.family
		}
		if b.accept, err = NewForwardAccept(ctx, b.log, families, host.Marks); err != nil {
			return false, err
		}
	}
	return b.accept.Ensure(ctx, host.External)
}
