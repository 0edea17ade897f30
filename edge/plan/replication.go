package plan

import (
	"net/netip"
	"slices"

	"github.com/edgelb/edgelb/edge/model"
)

// Replication says which flows a node shares with the edges. It is never changed once returned.
type Replication struct {
	// Feeders are the other live nodes that hold Direct flows of this edge.
	Feeders []model.NodeName

	shared, hosted, ownPods  map[netip.Addr]bool
	serviceRanges, ownRanges []netip.Prefix
}

// Replication returns this node's part in replication.
func (p *Planner) Replication() Replication {
	r := Replication{shared: map[netip.Addr]bool{}, hosted: map[netip.Addr]bool{}, ownPods: map[netip.Addr]bool{}, ownRanges: p.self().PodRanges}
	if p.site.reachable {
		r.serviceRanges = p.serviceRanges
	}
	for address, uses := range p.index.served {
		for _, use := range uses {
			if use.mode == model.ModeMasquerade || use.stateless {
				continue
			}
			// Every edge takes copies, even for an address that it does not
			// announce: a dead edge's replies may be sent to any of them.
			r.shared[address] = true
			if use.mode == model.ModeDirect && use.hosted {
				r.hosted[address] = true
			}
			r.Feeders = append(r.Feeders, use.holders...)
		}
	}
	slices.Sort(r.Feeders)
	r.Feeders = filter(slices.Compact(r.Feeders), func(node model.NodeName) bool { return node != p.config.Node && !p.dead[node] })
	for address, node := range p.plan.Routes.Pods {
		r.ownPods[address] = node == p.config.Node
	}
	return r
}

// Shared reports whether flows to a service address are copied or pinned.
func (r Replication) Shared(address netip.Addr) bool {
	return r.shared[address] || covers(r.serviceRanges, address)
}

// HostsDirect reports whether a Direct address has pods on this node.
func (r Replication) HostsDirect(address netip.Addr) bool { return r.hosted[address] }

// HostsAnyDirect reports whether HostsDirect is true of any address.
func (r Replication) HostsAnyDirect() bool { return len(r.hosted) > 0 }

// OwnPod reports whether an endpoint is on this node.
func (r Replication) OwnPod(address netip.Addr) bool {
	if own, known := r.ownPods[address]; known {
		return own
	}
	return covers(r.ownRanges, address)
}
