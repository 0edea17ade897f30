package plan

import (
	"net/netip"

	"github.com/edgelb/edgelb/edge/model"
)

// Delta is a copy of what one Update altered, for another goroutine. It is never changed.
type Delta struct {
	// Host is nil if it is as before, and so is Topology, which lacks Pods and Direct.
	Host      *Host
	Topology  *Routes
	Frontends []FrontendChange
	Addresses []AddressRoute
}

// AddressRoute is an address's entries in Routes.Pods and Routes.Direct. Either may be empty.
type AddressRoute struct {
	Address  netip.Addr
	Node     model.NodeName
	NextHops []NextHop
}

// Delta returns the values behind the last Update's Change.
func (p *Planner) Delta(change Change) Delta {
	delta, routes := Delta{Frontends: change.Rules.Frontends}, &p.plan.Routes
	if change.Rules.Host {
		delta.Host = new(p.plan.Rules.Host)
	}
	if change.Topology {
		delta.Topology = new(*routes)
		delta.Topology.Pods, delta.Topology.Direct = nil, nil
	}
	for _, address := range change.Addresses {
		delta.Addresses = append(delta.Addresses, AddressRoute{address, routes.Pods[address], routes.Direct[address]})
	}
	return delta
}

// Empty reports whether the kernel has nothing to change.
func (d Delta) Empty() bool {
	return d.Host == nil && d.Topology == nil && len(d.Frontends) == 0 && len(d.Addresses) == 0
}

// Apply brings a copy of the routes up to date.
func (r *Routes) Apply(delta Delta) {
	if t := delta.Topology; t != nil {
		pods, direct := r.Pods, r.Direct
		*r = *t
		r.Pods, r.Direct = pods, direct
	}
	for _, route := range delta.Addresses {
		storeList(r.Direct, route.Address, route.NextHops)
		if r.Pods[route.Address] = route.Node; route.Node == "" {
			delete(r.Pods, route.Address)
		}
	}
}
