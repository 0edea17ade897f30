package plan

import (
	"maps"

	"go4.org/netipx"

	"github.com/edgelb/edgelb/edge/model"
)

// DenyList names the denied sources of a pool or of a service. The lists are in Host and
// frontends only name them, so an edit costs the same however many services and ports it guards.
type DenyList string

func poolDenyList(pool string) DenyList          { return DenyList("EdgePool " + pool) }
func serviceDenyList(owner model.Owner) DenyList { return DenyList(owner.String()) }

// setDenied takes nil for an empty list.
func (p *Planner) setDenied(list DenyList, sources *netipx.IPSet) {
	p.deniedStale = store(p.denied, list, sources) || p.deniedStale
}

func (p *Planner) updateDenied(change *Change) {
	if !p.deniedStale {
		return
	}
	p.plan.Rules.Host.Denied, p.deniedStale, change.Rules.Host = nil, false, true
	if len(p.denied) > 0 {
		p.plan.Rules.Host.Denied = maps.Clone(p.denied)
	}
}

func (j *edgeJob) denyLists() (lists []DenyList) {
	if j.pool.Denied != nil {
		lists = append(lists, poolDenyList(j.use.pool))
	}
	if j.service.Denied != nil {
		lists = append(lists, serviceDenyList(j.result.owner))
	}
	return lists
}
