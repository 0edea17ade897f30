package edge

import (
	"slices"

	"github.com/edgelb/edgelb/edge/dataplane"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// revisionBook tells the edits that the agent has seen from those that the kernel has.
type revisionBook struct {
	seen map[model.Owner]model.Revision
	// awaited has the generation that each edit waits for, or zero until it is planned.
	awaited map[model.Owner]dataplane.Generation
	loaded  model.Revisions
	stale   bool
}

func newRevisionBook() revisionBook {
	return revisionBook{seen: map[model.Owner]model.Revision{}, awaited: map[model.Owner]dataplane.Generation{}}
}

// SetEdgeService records an EdgeService, or the edge's side of a LoadBalancer Service, with its revision.
func (c *Cluster) SetEdgeService(owner model.Owner, service *model.EdgeService, revision model.Revision) {
	c.Planner.SetEdgeService(owner, service)
	b := &c.revisions
	if old, known := b.seen[owner]; service == nil {
		delete(b.seen, owner)
		b.stale = b.stale || known
	} else if !known || old != revision {
		b.seen[owner], b.awaited[owner] = revision, 0
	}
}

// note follows each update of the plan.
func (b *revisionBook) note(planned dataplane.Generation, problemsChanged bool, isPlanned func(model.Owner) bool) {
	b.stale = b.stale || problemsChanged
	for owner, generation := range b.awaited {
		if generation == 0 && isPlanned(owner) {
			b.awaited[owner] = planned
		}
	}
}

// load leaves out the services that this node refuses, of which a status can name only so many.
func (b *revisionBook) load(kernel dataplane.State, problems []model.Problem) model.Revisions {
	for owner, generation := range b.awaited {
		if generation != 0 && kernel.Has(generation, func(use plan.ServiceAddress) bool { return use.Owner == owner }) {
			delete(b.awaited, owner)
			b.stale = true
		}
	}
	if !b.stale {
		return b.loaded
	}
	refused := map[model.Owner]bool{}
	for _, problem := range problems {
		refused[problem.Owner] = refused[problem.Owner] || problem.Blocking
	}
	b.loaded, b.stale = make(model.Revisions, 0, len(b.seen)), false
	for owner, revision := range b.seen {
		if _, waits := b.awaited[owner]; !waits && !refused[owner] {
			b.loaded = append(b.loaded, revision)
		}
	}
	slices.Sort(b.loaded)
	return b.loaded
}
