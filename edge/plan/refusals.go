package plan

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/edgelb/edgelb/edge/model"
)

// ServiceAddress is one service's use of one address, which is served or refused as a whole.
type ServiceAddress struct {
	Owner   model.Owner
	Address netip.Addr
}

// SetRefused records the addresses whose rules the kernel refuses, and what it said. Their
// frontends stay in the plan, for the data plane to try again.
func (p *Planner) SetRefused(refused map[ServiceAddress]string) {
	for _, uses := range []map[ServiceAddress]string{p.refused, refused} {
		for use := range uses {
			p.stale[use.Owner] = struct{}{}
		}
	}
	p.refused = refused
}

// refuse takes out of an outcome what this node cannot or must not do. An
// address is never served with less protection than its service asked for.
func (p *Planner) refuse(result *outcome) {
	node := p.config.Node
	shut, withheld := map[netip.Addr]bool{}, map[netip.Addr]bool{}
	refused := false
	for _, c := range result.claims {
		if use := p.vitalUse(c); use != "" {
			result.report(model.ReasonAddressInUse, true, "%s is %s, so node %s has no rules for it; %s", c.Address, use, node, model.Fix("use another address"))
			withheld[c.Address] = true
		}
		if cause := p.tunnelLacks(model.FamilyOf(c.Address)); cause != nil && c.crossesTunnel() {
			result.report(model.ReasonFamilyMissing, true, "node %s: %s", node, cause)
			shut[c.Address] = true
		}
		if gap, found := c.blockingGap(p.config.Lacks); found {
			result.report(model.ReasonUnsupported, true, "node %s: %s; %s", node, gap,
				model.Fix("provide that and restart the agent, or do without"))
			shut[c.Address] = true
		}
		if cause := p.refused[ServiceAddress{result.owner, c.Address}]; cause != "" {
			result.report(model.ReasonRefused, true, "node %s does not serve %s, because its kernel refuses the rules: %s", node, c.Address, cause)
			refused = true
		}
	}
	if len(shut)+len(withheld) == 0 && !refused {
		return
	}
	for _, c := range result.claims {
		if shut[c.Address] {
			c.shutOutsidersOut()
		}
		if _, still := c.blockingGap(p.config.Lacks); still {
			withheld[c.Address] = true
		}
	}
	// An address with no rules keeps its claims, so that no lesser one takes its place.
	for i, c := range result.claims {
		result.claims[i].withheld = c.withheld || withheld[c.Address]
	}
	result.withdraw(func(address netip.Addr) bool {
		return shut[address] || withheld[address] || p.refused[ServiceAddress{result.owner, address}] != ""
	})
}

// shutOutsidersOut leaves a frontend to the node's pods, and its pods to the other edges.
func (f *Frontend) shutOutsidersOut() {
	f.Inside, f.Outside, f.FromEdge, f.ECMP = cmp.Or(f.Inside, f.Outside), nil, nil, nil
	f.Limits, f.Announced, f.Stateless = model.Limits{}, false, false
}

func (o *outcome) withdraw(refused func(netip.Addr) bool) {
	if o.edge == nil {
		return
	}
	for i := range o.edge.served {
		if use := &o.edge.served[i]; refused(use.address) {
			use.here, use.hops, use.holders = false, nil, nil
		}
	}
	if !slices.ContainsFunc(o.edge.served, func(use served) bool { return use.here }) {
		o.edge.endpoints = min(o.edge.endpoints, 0)
	}
}
