package allocator

import (
	"cmp"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/edge/model"
)

// Reservation is a set of addresses that the cluster depends on. No service is given one.
type Reservation struct {
	Prefixes []netip.Prefix
	// Use completes "192.0.2.1 is ...".
	Use    string
	Holder HolderFate
	// FrontPort, if set, spares the holders of an address if one of them serves
	// this TCP port: the cluster then reaches what it depends on through that service.
	FrontPort int32
}

// HolderFate is what becomes of a service that had an address before it was reserved.
type HolderFate uint8

// The fates, from the mildest.
const (
	Kept HolderFate = iota
	Warned
	Evicted
)

// Source names the object, or the setting, that reservations come from.
type Source struct {
	Kind string
	model.ObjectName
}

func (r *Reservation) equal(other *Reservation) bool {
	return r.Use == other.Use && r.Holder == other.Holder && r.FrontPort == other.FrontPort && slices.Equal(r.Prefixes, other.Prefixes)
}

// Reserve replaces a source's reservations. It returns the services that hold
// an address which that touches, and whether it touches a pool.
func (a *Allocator) Reserve(source Source, reservations []*Reservation) (holders []model.Owner, pooled bool) {
	before := a.reservations[source]
	if slices.EqualFunc(before, reservations, (*Reservation).equal) {
		return nil, false
	}
	var builder netipx.IPSetBuilder
	for _, r := range before {
		for _, prefix := range r.Prefixes {
			remove(a.reserved, prefix, r)
			builder.AddPrefix(prefix)
		}
	}
	delete(a.reservations, source)
	for _, r := range reservations {
		add(a.reservations, source, r)
		for _, prefix := range r.Prefixes {
			add(a.reserved, prefix, r)
			builder.AddPrefix(prefix)
		}
	}
	touched := finish(&builder)
	for _, p := range a.pools {
		if p.Addresses.Overlaps(touched) {
			p.split, pooled = nil, true
		}
	}
	return a.HoldersIn(touched), pooled
}

// reservationOf returns the strictest reservation of an address, or nil. Of equals, it takes the narrowest.
func (a *Allocator) reservationOf(address netip.Addr) (found *Reservation) {
	for bits := address.BitLen(); bits >= 0; bits-- {
		here := a.reserved[netip.PrefixFrom(address, bits).Masked()]
		if len(here) == 0 {
			continue
		}
		strictest := slices.MinFunc(here, func(x, y *Reservation) int {
			return cmp.Or(cmp.Compare(y.Holder, x.Holder), cmp.Compare(x.FrontPort, y.FrontPort), cmp.Compare(x.Use, y.Use))
		})
		if found == nil || strictest.Holder > found.Holder {
			found = strictest
		}
	}
	return found
}

// Eviction says why no service may stay on an address, or is nil.
func (a *Allocator) Eviction(address netip.Addr) *Refusal {
	r := a.reservationOf(address)
	if r == nil || r.Holder != Evicted {
		return nil
	}
	for _, holder := range a.holders[address] {
		if settled := a.claims[holder].settled; slices.Contains(settled.AnswersOn(), address) && r.frontedBy(settled.Ports) {
			return nil
		}
	}
	return refuse(v1alpha1.ReasonAddressReserved, "%s is %s", address, r.Use)
}

func (r *Reservation) frontedBy(ports []v1alpha1.GrantedPort) bool {
	front := v1alpha1.GrantedPort{Protocol: v1alpha1.ProtocolTCP, Port: r.FrontPort}
	return slices.ContainsFunc(ports, func(port v1alpha1.GrantedPort) bool { return overlap(port, front) })
}

// mayHaveReserved checks a request for an address that the service does not hold.
func (a *Allocator) mayHaveReserved(request Request, address netip.Addr) *Refusal {
	r := a.reservationOf(address)
	switch {
	case r == nil, r.Holder == Kept && len(a.holders[address]) > 0:
		return nil
	case slices.Contains(request.Inherited, address) && (r.frontedBy(request.Ports) || a.Eviction(address) == nil):
		return nil // it is in use as much as one that edgelb gave
	}
	return refuse(v1alpha1.ReasonAddressReserved, "%s is %s: %s", address, r.Use, model.Fix("ask for another address"))
}

// warning tells of a reserved address that a service keeps.
func (a *Allocator) warning(leases []Lease) *Refusal {
	for _, lease := range leases {
		switch r := a.reservationOf(lease.Address); {
		case r == nil || r.Holder == Kept:
		case r.FrontPort != 0:
			return refuse(v1alpha1.ReasonAddressReserved, "%s is %s, so the cluster depends on this service: %s",
				lease.Address, r.Use, model.Fix("dial an address that edgelb does not serve"))
		default:
			return refuse(v1alpha1.ReasonAddressReserved, "the service keeps %s, which is %s: %s", lease.Address, r.Use, model.Fix("ask for another address"))
		}
	}
	return nil
}

// split parts a pool's addresses.
type split struct {
	reserved *netipx.IPSet
	// open are the rest of the pool's own.
	open map[model.Family][]netipx.IPRange
}

// splitOf remembers its answer until a reservation within the pool changes.
func (a *Allocator) splitOf(p *pool) *split {
	if p.split != nil {
		return p.split
	}
	var reserved, open netipx.IPSetBuilder
	for prefix := range a.reserved {
		if p.Addresses.OverlapsPrefix(prefix) {
			reserved.AddPrefix(prefix)
		}
	}
	reserved.Intersect(p.Addresses)
	open.AddSet(p.own)
	open.RemoveSet(finish(&reserved))
	p.split = &split{reserved: finish(&reserved), open: byFamily(finish(&open))}
	return p.split
}
