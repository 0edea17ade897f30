package plan

import (
	"maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/edgelb/edgelb/edge/model"
)

// Replication says which flows a node shares with the edges. It is never changed once returned.
type Replication struct {
	// PinSources are the other live nodes that hold Direct flows of this edge.
	PinSources []model.NodeName

	shared, direct map[netip.Addr]bool
	serviceRanges  []netip.Prefix
	hostsAny       bool

	pods      map[netip.Addr]model.NodeName
	podRanges map[netip.Prefix]model.NodeName
	// rangeBits are the lengths in podRanges, longest first.
	rangeBits []int
	// frontends is built on first use, off the planner's goroutine.
	frontends func() map[netip.Addr][]*Frontend
}

// OutdatedBy reports whether Planner.Replication may give another answer after a change.
func (r Replication) OutdatedBy(c Change) bool {
	return c.Served || c.Topology || len(c.Addresses) > 0 || slices.ContainsFunc(c.Rules.Frontends, func(f FrontendChange) bool {
		return r.Shared(f.Key().Address) &&
			(f.Old == nil || f.New == nil || !slices.Equal(f.Old.Live, f.New.Live) || !slices.Equal(f.Old.Hosted, f.New.Hosted))
	})
}

// Replication returns this node's part in replication.
func (p *Planner) Replication() Replication {
	r := Replication{shared: map[netip.Addr]bool{}, direct: map[netip.Addr]bool{}}
	r.pods, r.podRanges, r.rangeBits = maps.Clone(p.plan.Routes.Pods), p.plan.Routes.PodRanges, slices.Clone(p.podRangeBits)
	if p.site.reachable {
		r.serviceRanges, r.hostsAny = p.serviceRanges, true
	}
	for address, uses := range p.index.served {
		for _, use := range uses {
			if use.mode == model.ModeMasquerade || use.stateless {
				continue
			}
			// Every edge takes copies, even for an address that it does not
			// announce: a dead edge's replies may be sent to any of them.
			r.shared[address], r.hostsAny = true, r.hostsAny || use.hosted
			if use.mode == model.ModeDirect && use.hosted {
				r.direct[address] = true
			}
			r.PinSources = append(r.PinSources, use.holders...)
		}
	}
	slices.Sort(r.PinSources)
	r.PinSources = filter(slices.Compact(r.PinSources), func(node model.NodeName) bool { return node != p.config.Node && !p.dead[node] })
	all := slices.AppendSeq(make([]*Frontend, 0, len(p.plan.Rules.Frontends)), maps.Values(p.plan.Rules.Frontends))
	r.frontends = sync.OnceValue(func() map[netip.Addr][]*Frontend {
		byAddress := map[netip.Addr][]*Frontend{}
		for _, f := range all {
			if r.Shared(f.Address) {
				byAddress[f.Address] = append(byAddress[f.Address], f)
			}
		}
		return byAddress
	})
	return r
}

// Shared reports whether flows to a service address are copied or pinned.
func (r Replication) Shared(address netip.Addr) bool {
	return r.shared[address] || covers(r.serviceRanges, address)
}

// HostsAny reports whether this node may have pods of a shared address.
func (r Replication) HostsAny() bool { return r.hostsAny }

// HostsDirect reports whether a Direct address has pods on this node.
func (r Replication) HostsDirect(address netip.Addr) bool { return r.direct[address] }

// HostsAnyDirect reports whether HostsDirect is true of any address.
func (r Replication) HostsAnyDirect() bool { return len(r.direct) > 0 }

// NodeOf returns the node to which a pod's packets are routed, or "".
func (r Replication) NodeOf(pod netip.Addr) model.NodeName {
	node := r.pods[pod]
	for i := 0; i < len(r.rangeBits) && node == ""; i++ {
		prefix, _ := pod.Prefix(r.rangeBits[i]) // one that is too long is in no map
		node = r.podRanges[prefix]
	}
	return node
}

// Hosts reports whether a pod is an endpoint of the service, and on this node.
func (r Replication) Hosts(protocol model.Protocol, service, pod netip.AddrPort) bool {
	f, _ := r.frontend(protocol, service)
	return f != nil && hasEndpoint(f.Hosted, pod)
}

// Serves reports whether a flow may keep its pod. A UDP flow loses one that has left the service.
func (r Replication) Serves(protocol model.Protocol, service, pod netip.AddrPort) bool {
	if protocol != model.UDP {
		return true
	}
	f, exclusive := r.frontend(protocol, service)
	return f == nil && !exclusive || f != nil && hasEndpoint(f.Live, pod)
}

// frontend returns the one for a destination. If there is none, exclusive says that the port is refused.
func (r Replication) frontend(protocol model.Protocol, to netip.AddrPort) (found *Frontend, exclusive bool) {
	if r.frontends == nil {
		return nil, false
	}
	for _, f := range r.frontends()[to.Addr()] {
		if exclusive = exclusive || f.Exclusive; f.Protocol == protocol && f.Port <= to.Port() && to.Port() <= max(f.Port, f.EndPort) {
			return f, exclusive
		}
	}
	return nil, exclusive
}

// hasEndpoint searches a sorted list, in which port 0 stands for any.
func hasEndpoint(endpoints []netip.AddrPort, pod netip.AddrPort) bool {
	_, exact := slices.BinarySearchFunc(endpoints, pod, netip.AddrPort.Compare)
	_, anyPort := slices.BinarySearchFunc(endpoints, netip.AddrPortFrom(pod.Addr(), 0), netip.AddrPort.Compare)
	return exact || anyPort
}
