package iptables

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// feature is a kernel module and a rule that needs it.
type feature struct {
	serves model.Feature
	module string
	table  table
	rule   string
}

func features(family model.Family) []feature {
	address := byFamily(family, netip.IPv4Unspecified(), netip.IPv6Unspecified())
	module := byFamily(family, "ipt_", "ip6t_")
	return []feature{
		{model.FeatureFamily, "xt_CT", raw, noTrack},
		{model.FeatureFamily, "xt_conntrack", raw, reply},
		{model.FeatureFamily, "xt_addrtype", raw, fromNode},
		{model.FeatureFamily, "xt_comment", raw, "-m comment --comment probe"},
		{model.FeatureFamily, "xt_length", raw, "-m length --length 1"},
		{model.FeatureFamily, "xt_mac", raw, "-m mac --mac-source 02:00:00:00:00:01"},
		{model.FeatureSCTP, "xt_sctp", raw, "-p sctp -m sctp --dport 1"},
		{model.FeatureFamily, "xt_statistic", raw, "-m statistic --mode random --probability 0.5"},
		{model.FeatureAffinity, "xt_recent", raw, "-m recent --set --name " + chainPrefix + "PROBE"},
		{model.FeatureSourceHash, "xt_bpf", raw, hashOfSource(family, 0, 1)},
		{model.FeatureRateLimit, "xt_hashlimit", raw, rateAbove(family, model.Owner{}, 1)},
		{model.FeatureOpenLimit, "xt_connlimit", raw, openAbove(family, 1)},
		{model.FeatureFamily, "xt_connmark", raw, markFlow(1, 1)},
		{model.FeatureFamily, "xt_mark", raw, markPacket(1, 1)},
		{model.FeatureFamily, "xt_TCPMSS", mangle, rule("-p tcp", anySYN, "-j TCPMSS --set-mss 1000")},
		{model.FeatureSYNProxy, "xt_TCPOPTSTRIP", mangle, rule("-p tcp", stripTimestamp)},
		{model.FeatureFamily, "xt_nat", nat, "-p tcp -j DNAT --to-destination :1"},
		{model.FeatureFamily, "xt_MASQUERADE", nat, masquerade},
		{model.FeatureFamily, "xt_NETMAP", nat, "-j NETMAP --to " + netip.PrefixFrom(address, 0).String()},
		{model.FeatureFamily, module + "REJECT", filter, "-j REJECT"},
		{model.FeatureSYNProxy, module + "SYNPROXY", mangle, "-p tcp -j SYNPROXY --mss 1000"},
	}
}

// moduleError says that the kernel lacks a module without which a family has no rules.
type moduleError struct {
	model.Gap
	cause error
}

func (e moduleError) Error() string { return fmt.Sprintf("with iptables, %s: %v", e.Gap, e.cause) }

// probeUnlessInUse trusts the agent that wrote the rules, so that a restart writes nothing.
func (s *stack) probeUnlessInUse(ctx context.Context) error {
	p := s.programs
	if inUse, err := p.hasChain(nat, chainPrefix+"PREROUTING"); inUse || err != nil {
		return err
	}
	if !p.HasRandomFully() {
		major, minor, patch := p.GetIptablesVersion()
		return fmt.Errorf("%s is version %d.%d.%d; edgelb needs 1.6.2 or later", p.path, major, minor, patch)
	}
	return s.probe(ctx)
}

// probe finds the optional features that the kernel lacks, and fails for any other.
func (s *stack) probe(ctx context.Context) error {
	p, all := s.programs, features(s.programs.family)
	var found model.KernelGaps
	if p.try(ctx, all...) == nil {
		all = nil
	}
	for _, f := range all {
		if _, known := found.Of(p.family, f.serves); known || p.try(ctx, f) == nil {
			continue
		}
		// Only a rule that fails again, after a plain one has passed, says anything of its module.
		needs := "the kernel module " + f.module
		err := p.try(ctx, feature{table: f.table})
		if err != nil {
			f.serves, needs = model.FeatureFamily, fmt.Sprintf("the kernel module %s_%s, or nf_tables", strings.TrimSuffix(programName(p.family), "s"), f.table)
		} else if err = p.try(ctx, f); err == nil {
			continue
		}
		gap := model.Gap{Family: p.family, Feature: f.serves, Needs: needs}
		if f.serves == model.FeatureFamily {
			return moduleError{gap, err}
		}
		found.Features = append(found.Features, gap)
	}
	s.probed, s.gaps = true, found.Features
	return nil
}

// Capabilities returns those of the back end on a kernel that lacks nothing.
func Capabilities() model.Capabilities {
	const fix model.Fix = "run the agent there with --dataplane nftables"
	return model.Capabilities{MaxEndpoints: model.MaxIPTablesEndpoints, MaxEntries: model.MaxIPTablesEntries, Unsupported: map[model.Feature]error{
		model.FeatureStateless:   fmt.Errorf("iptables cannot rewrite untracked packets, which connectionTracking: Disabled needs; %w", fix),
		model.FeatureDirect:      fmt.Errorf("iptables cannot pin flows, which mode Direct needs on an edge; %w", fix+", or use mode DNAT"),
		model.FeatureReplySource: fmt.Errorf("iptables cannot correct the source of a reply; %w", fix),
	}}
}

// Capabilities implements dataplane.Backend.
func (b *Backend) Capabilities() model.Capabilities {
	c := Capabilities()
	c.Lacks.Features = slices.Clone(b.lostFamilies)
	for _, s := range b.stacks {
		c.Lacks.Features = append(c.Lacks.Features, s.gaps...)
	}
	return c
}

// Try implements dataplane.Backend. iptables-restore --test would not ask the kernel.
func (b *Backend) Try(ctx context.Context, rules *plan.Rules) error {
	for _, s := range b.stacks {
		bodies := newRuleset(rules, s.programs.family).chains.bodies
		var all []feature
		for _, id := range slices.SortedFunc(maps.Keys(bodies), chainID.compare) {
			for text := range strings.Lines(bodies[id]) {
				text = strings.TrimSpace(text)
				// The chain that a rule leads to may not exist yet.
				if target := targetOf(text); IsOwnChain(target) {
					text = text[:len(text)-len("-j "+target)] + leave
				}
				all = append(all, feature{table: id.table, rule: text})
			}
		}
		if err := s.programs.try(ctx, all...); err != nil {
			if !s.probed && len(rules.Frontends) > 0 {
				_ = s.probe(ctx) // it would fail for the same cause
			}
			return err
		}
	}
	return nil
}

// try loads the features' rules into chains that no packet reaches, and removes them.
func (p *programs) try(ctx context.Context, wanted ...feature) error {
	rules := map[table][]string{}
	for _, f := range wanted {
		rules[f.table] = append(rules[f.table], cmp.Or(f.rule, leave))
	}
	chains := map[chainID]string{}
	for t, list := range rules {
		chains[chainID{t, chainPrefix + "PROBE"}] = body(list)
	}
	err := p.restore(ctx, chainEdit(nil, chains).script())
	if removeErr := p.restore(ctx, chainEdit(chains, nil).script()); err == nil {
		return removeErr
	}
	return err
}
