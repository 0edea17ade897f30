package iptables

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/edgelb/edgelb/edge/plan"
)

// feature is a kernel module and a rule that needs it.
type feature struct {
	module string
	table  table
	rule   string
}

func features(family plan.Family) []feature {
	address := byFamily(family, netip.IPv4Unspecified(), netip.IPv6Unspecified())
	module := byFamily(family, "ipt_", "ip6t_")
	return []feature{
		{"xt_CT", raw, noTrack},
		{"xt_conntrack", raw, reply},
		{"xt_addrtype", raw, fromNode},
		{"xt_comment", raw, "-m comment --comment probe"},
		{"xt_mac", raw, "-m mac --mac-source 02:00:00:00:00:01"},
		{"xt_sctp", raw, "-p sctp -m sctp --dport 1"},
		{"xt_statistic", raw, "-m statistic --mode random --probability 0.5"},
		{"xt_recent", raw, "-m recent --set --name " + chainPrefix + "PROBE"},
		{"xt_bpf", raw, hashOfSource(family, 0, 1)},
		{"xt_hashlimit", raw, rateAbove(family, plan.Owner{}, 1)},
		{"xt_connlimit", raw, openAbove(family, 1)},
		{"xt_connmark", raw, markFlow(1, 1)},
		{"xt_mark", raw, markPacket(1, 1)},
		{"xt_TCPMSS", mangle, rule("-p tcp", anySYN, "-j TCPMSS --set-mss 1000")},
		{"xt_TCPOPTSTRIP", mangle, rule("-p tcp", stripTimestamp)},
		{"xt_nat", nat, "-p tcp -j DNAT --to-destination :1"},
		{"xt_MASQUERADE", nat, masquerade},
		{"xt_NETMAP", nat, "-j NETMAP --to " + netip.PrefixFrom(address, 0).String()},
		{module + "REJECT", filter, "-j REJECT"},
		{module + "SYNPROXY", filter, "-p tcp -j SYNPROXY --mss 1000"},
	}
}

// probeUnlessInUse trusts the agent that wrote the rules, so that a restart writes nothing.
func (p *programs) probeUnlessInUse(ctx context.Context) error {
	if inUse, err := p.hasChain(nat, chainPrefix+"PREROUTING"); inUse || err != nil {
		return err
	}
	return p.probe(ctx)
}

// probe names the first feature that the kernel lacks. Finding out later
// would fail a whole transaction for the sake of one service.
func (p *programs) probe(ctx context.Context) error {
	if !p.HasRandomFully() {
		major, minor, patch := p.GetIptablesVersion()
		return fmt.Errorf("%s is version %d.%d.%d; edgelb needs 1.6.2 or later", p.path, major, minor, patch)
	}
	all := features(p.family)
	err := p.try(ctx, all...)
	if err == nil {
		return nil
	}
	for _, f := range all {
		if err := p.try(ctx, f); err != nil {
			return fmt.Errorf("cannot use %s in the %s %s table: %w", f.module, p.family, f.table, err)
		}
	}
	return err
}

// try loads the features' rules into chains that no packet reaches, and removes them.
func (p *programs) try(ctx context.Context, wanted ...feature) error {
	chains := map[chainID]string{}
	for _, f := range wanted {
		chains[chainID{f.table, chainPrefix + "PROBE"}] += f.rule + "\n"
	}
	err := p.restore(ctx, chainEdit(nil, chains).script())
	if removeErr := p.restore(ctx, chainEdit(chains, nil).script()); err == nil {
		return removeErr
	}
	return err
}
