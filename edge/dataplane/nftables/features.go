package nftables

import (
	"context"
	"fmt"
	"slices"

	"sigs.k8s.io/knftables"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// trialTable is for rules that are only tried.
const trialTable = TableName + "-trial"

// probe is a rule that the kernel takes only if it has what the probe needs.
type probe struct {
	feature model.Feature
	needs   string
	family  knftables.Family
	hook    hook
	rule    string
}

var egressOfLoopback = hook{knftables.FilterType, knftables.EgressHook, 0, "lo"}

// probes lists what others depend on first, since only the first gap in a feature is named.
func probes(family model.Family) []probe {
	d, table, suffix := dialects[family], tableFamilies[family], fmt.Sprint("_ipv", int(family))
	forward := hook{kind: knftables.FilterType, point: knftables.ForwardHook}
	dnat := hook{kind: knftables.NATType, point: knftables.PreroutingHook, priority: priorityDNAT}
	const module = "the kernel module "
	return []probe{
		{model.FeatureFamily, module + "nf_tables with this family", table, forward, "accept"},
		{model.FeatureFamily, module + "nft_ct", table, forward, "ct mark set ct mark | 1"},
		{model.FeatureFamily, module + "nft_chain_nat", table, dnat, "accept"},
		{model.FeatureFamily, module + "nft_nat", table, dnat, "dnat to " + d.ip + " daddr"},
		{model.FeatureFamily, module + "nft_masq", table, hook{kind: knftables.NATType, point: knftables.PostroutingHook}, "masquerade fully-random"},
		{model.FeatureFamily, module + "nft_numgen", table, forward, "numgen random mod 2 == 0"},
		{model.FeatureFamily, module + "nft_hash", table, forward, "jhash " + d.ip + " saddr mod 2 seed 1 == 0"},
		{model.FeatureFamily, module + "nft_fib" + suffix, table, forward, "fib saddr type local"},
		{model.FeatureFamily, module + "nft_reject" + suffix, table, forward, "reject"},
		{model.FeatureRateLimit, module + "nft_limit", table, forward, "limit rate over 1/second"},
		{model.FeatureOpenLimit, module + "nft_connlimit", table, forward, "ct count over 1"},
		{model.FeatureSYNProxy, "Linux 5.18", table, forward, stripTimestamp},
		{model.FeatureSYNProxy, module + "nft_synproxy", table, forward, "meta l4proto tcp synproxy mss 1400 wscale 7"},
		{model.FeaturePins, "Linux 5.17 with CONFIG_NETFILTER_EGRESS", knftables.NetDevFamily, egressOfLoopback, "accept"},
		{model.FeaturePins, module + "nft_fwd_netdev of Linux 5.17 or later", knftables.NetDevFamily, egressOfLoopback, `fwd to "lo"`},
	}
}

func probeTransaction(probes ...probe) *knftables.Transaction {
	tx := knftables.NewFake("", "").NewTransaction()
	for i, p := range probes {
		t, name := &table{family: p.family, name: trialTable}, fmt.Sprint("probe_", i)
		tx.Add(t.object())
		tx.Add(t.chainObject(chain{name: name, hook: &p.hook}))
		tx.Add(&knftables.Rule{Family: t.family, Table: t.name, Chain: name, Rule: p.rule})
	}
	return tx
}

// findGaps fails if the kernel can serve nothing in IPv4.
func (b *Backend) findGaps(ctx context.Context) error {
	if err := b.nft.Check(ctx, probeTransaction(slices.Concat(probes(model.IPv4), probes(model.IPv6))...)); !refused(err) {
		return err
	}
	for _, family := range []model.Family{model.IPv4, model.IPv6} {
		for _, p := range probes(family) {
			if b.lacks(family, p.feature) || b.lacks(family, model.FeatureFamily) {
				continue
			}
			switch err := b.nft.Check(ctx, probeTransaction(p)); {
			case err == nil:
			case !refused(err):
				return err
			case family == model.IPv4 && p.feature == model.FeatureFamily:
				return fmt.Errorf("the nftables back end needs %s: %w", p.needs, err)
			default:
				b.gaps.Features = append(b.gaps.Features, model.Gap{Family: family, Feature: p.feature, Needs: p.needs})
			}
		}
	}
	return nil
}

func (b *Backend) lacks(family model.Family, feature model.Feature) bool {
	_, lacks := b.gaps.Of(family, feature)
	return lacks
}

// Capabilities implements dataplane.Backend.
func (b *Backend) Capabilities() model.Capabilities { return model.Capabilities{Lacks: b.gaps} }

// Try implements dataplane.Backend.
func (b *Backend) Try(ctx context.Context, rules *plan.Rules) error {
	r := newRuleset(rules, b.gaps)
	for _, t := range r.all {
		t.name = trialTable
	}
	return b.nft.Check(ctx, r.whole())
}
