package edge

import (
	"slices"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// revisionBook tells the edits that the agent has seen from those that the kernel has.
type revisionBook struct {
	seen   map[model.Owner]model.Revision
	loaded model.Revisions
	stale  bool
}

// SetEdgeService records an EdgeService, or the edge's side of a LoadBalancer Service, with its revision.
func (c *Cluster) SetEdgeService(owner model.Owner, service *model.EdgeService, revision model.Revision) {
	c.Planner.SetEdgeService(owner, service)
	b := &c.revisions
	old, known := b.seen[owner]
	if service == nil {
		delete(b.seen, owner)
		b.stale = b.stale || known
	} else {
		b.seen[owner] = revision
		b.stale = b.stale || !known || old != revision
	}
}

// loadedRevisions stays as it was while writes fail. It leaves out the
// services that this node refuses, of which a status can name only so many.
func (n *Node) loadedRevisions(change plan.Change) model.Revisions {
	b := &n.cluster.revisions
	b.stale = b.stale || change.Problems
	if !n.isEdge() {
		b.loaded, b.stale = nil, true
	} else if b.stale && n.kernel.err == nil {
		refused := map[model.Owner]bool{}
		for _, problem := range n.problems.planned {
			refused[problem.Owner] = refused[problem.Owner] || problem.Blocking
		}
		b.loaded, b.stale = make(model.Revisions, 0, len(b.seen)), false
		for owner, revision := range b.seen {
			if !refused[owner] {
				b.loaded = append(b.loaded, revision)
			}
		}
		slices.Sort(b.loaded)
	}
	return b.loaded
}
