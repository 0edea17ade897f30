package allocator

import (
	"slices"
	"time"

	"github.com/edgelb/edgelb/api/v1alpha1"
)

// Retiring is an address that a service has left, and still answers on.
type Retiring struct {
	Lease
	// Since is in whole seconds and in UTC, so that it compares equal after a trip through the status.
	Since time.Time
}

// retiring returns what a service that goes from one grant to the next may keep of its old addresses.
func (a *Allocator) retiring(request Request, held, next Grant) (kept []Retiring) {
	all := slices.Clone(held.Retiring)
	for _, lease := range held.Leases {
		all = append(all, Retiring{lease, request.Now.Add(time.Second - 1).Truncate(time.Second).UTC()})
	}
	for _, old := range all {
		if request.Overlap > 0 && request.Now.Before(old.Since.Add(request.Overlap)) && !next.has(old.Address) && a.mayRetire(request, next, old.Lease) {
			kept = append(kept, Retiring{a.refresh(old.Lease), old.Since})
		}
	}
	return kept[max(0, len(kept)-v1alpha1.MaxRetiringAddresses):]
}

// mayRetire gives way to the services that stay on the address.
func (a *Allocator) mayRetire(request Request, next Grant, old Lease) bool {
	clashes := func(other neighbour) bool {
		return request.Exclusive || request.Pods != other.Pods && other.Pods != UnknownPods
	}
	return a.Eviction(old.Address) == nil && a.portConflict(request.Owner, old.Address, next.Ports...) == nil &&
		!slices.ContainsFunc(a.neighbours(request.Owner, old.Address), clashes)
}
