package plan

import (
	"cmp"
	"math"
	"slices"

	"github.com/edgelb/edgelb/edge/internal/multiset"
	"github.com/edgelb/edgelb/edge/model"
)

// A slice of a replacement takes a few milliseconds, here or in the kernel. A claim and a pod cost 1.
const (
	sliceBudget   = 1000
	hostRouteCost = 8
	unlimited     = math.MaxInt
)

// replacement is what remains to do until the plan has an owner's next outcome.
type replacement struct {
	// service is what next was planned from.
	service *model.EdgeService
	// next is old if nothing changes.
	old, next            *outcome
	addedPods, gonePods  []podLocation
	oldClaims, newClaims []claim
	switched             bool
}

// planOwners only reads the Planner.
func (p *Planner) planOwners(owners []model.Owner, stateless bool) []*replacement {
	var taken statelessPorts
	if stateless {
		taken = statelessPorts{}
	}
	all := make([]*replacement, len(owners))
	for i, owner := range owners {
		r := &replacement{service: p.edgeServices[owner], old: cmp.Or(p.outcomes[owner], &outcome{owner: owner}), next: p.planOwner(owner, taken)}
		if all[i] = r; r.old.equal(r.next) {
			r.next = r.old
			continue
		}
		r.addedPods, r.gonePods = multiset.Difference(r.old.pods(), r.next.pods())
		r.oldClaims, r.newClaims = byDestination(r.old.claims), byDestination(r.next.claims)
	}
	return all
}

func byDestination(claims []claim) []claim {
	if len(claims) < 2 {
		return claims
	}
	claims = slices.Clone(claims)
	slices.SortStableFunc(claims, func(a, b claim) int { return a.Compare(b.FrontendKey) })
	return claims
}

// replace works until the budget is spent, and reports whether it is done. The routes
// come before the frontends, and those before what is announced; old routes go last.
func (p *Planner) replace(r *replacement, budget *int, change *Change) (done bool) {
	if r.addedPods = p.index.countPods(r.addedPods, +1, budget); len(r.addedPods) > 0 {
		return false
	}
	for len(r.oldClaims)+len(r.newClaims) > 0 {
		if *budget--; *budget < 0 {
			return false
		}
		lowest := r.newClaims
		if len(lowest) == 0 || len(r.oldClaims) > 0 && r.oldClaims[0].Compare(lowest[0].FrontendKey) < 0 {
			lowest = r.oldClaims
		}
		key := lowest[0].FrontendKey
		p.claims.replace(cutClaims(&r.oldClaims, key), cutClaims(&r.newClaims, key))
	}
	if !r.switched {
		r.switched = true
		p.switchOver(r, change)
	}
	r.gonePods = p.index.countPods(r.gonePods, -1, budget)
	return len(r.gonePods) == 0
}

// cutClaims takes the claims on a destination off the front of a list.
func cutClaims(claims *[]claim, key FrontendKey) (cut []claim) {
	count := 0
	for count < len(*claims) && (*claims)[count].FrontendKey == key {
		count++
	}
	cut, *claims = (*claims)[:count], (*claims)[count:]
	return cut
}

func (p *Planner) switchOver(r *replacement, change *Change) {
	old, next, owner := r.old, r.next, r.next.owner
	if r.service == p.edgeServices[owner] {
		delete(p.edited, owner)
	}
	if next == old {
		return
	}
	p.index.replace(old, next, change)
	if old.healthPort != next.healthPort {
		change.HealthPorts = true
		p.plan.HealthPorts[owner.ObjectName] = next.healthPort
		if next.healthPort.Port == 0 {
			delete(p.plan.HealthPorts, owner.ObjectName)
		}
	}
	p.outcomes[owner] = next
	if next.empty() {
		delete(p.outcomes, owner)
	}
}
