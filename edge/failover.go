package edge

import (
	"context"
	"slices"
	"time"

	"github.com/edgelb/edgelb/edge/advertise"
	"github.com/edgelb/edgelb/edge/announce"
	"github.com/edgelb/edgelb/edge/dataplane"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/replica"
)

// view is what failover needs of the plan. It is never changed once stored.
type view struct {
	offer *advertise.Offer
	edges map[model.NodeName]advertise.EdgeReport
	keys  [][]byte
	// liveness lacks Silent.
	liveness advertise.Liveness
	// actsAsEdge is set once replication knows that this node is an edge, and it sends a flow with no pin where the others do.
	actsAsEdge bool
}

// verdict is a decision, with what it was made of.
type verdict struct {
	advertise.Decision
	edge        bool
	dataplane   dataplane.State
	network     announce.Status
	replication replica.Status
}

// failover decides what is announced. It calls nothing that can block.
type failover struct {
	*Node
	state advertise.State
	// routes and announced are what the announcer was last given.
	routes    *advertise.Routes
	announced *view
}

func (f *failover) step(_ context.Context, now time.Time, _ bool) time.Duration {
	view := f.view.Load()
	if view == nil {
		return 0
	}
	in, v := f.observe(view, now)
	if f.state, v.Decision = advertise.Decide(f.state, in); v.Resync {
		f.resyncFlows()
	}
	if v.Routes != f.routes {
		f.announcer.SetRoutes(v.Routes)
	}
	if v.Routes != f.routes || view != f.announced {
		f.announcer.SetLayer2(v.Routes, view.edges, view.keys)
	}
	f.routes, f.announced = v.Routes, view
	if last := f.verdict.Swap(&v); f.replicator != nil && last != nil && !slices.Equal(last.network.Layer2.Inherited, v.network.Layer2.Inherited) {
		f.replicator.ClaimReplies(v.network.Layer2.Inherited)
	}
	f.planning.Wake()
	return 0
}

// observe returns the input of a decision, and a verdict that lacks only that decision.
func (f *failover) observe(view *view, now time.Time) (advertise.Input, verdict) {
	v := verdict{edge: view.offer.Edge, dataplane: f.stack.State(), network: f.announcer.Status(), replication: f.replicationStatus()}
	in := advertise.Input{
		Now: now, Self: f.config.Plan.Node, DrainDelay: f.config.DrainDelay, Offer: view.offer, Dataplane: v.dataplane,
		Synced: view.actsAsEdge && v.replication.Synced, Shares: f.replicator != nil && len(view.edges) > 1,
		Edges: view.edges, LiveAgents: v.replication.Peers, Liveness: view.liveness, Network: v.network.Network(),
	}
	in.Liveness.Silent = f.prober.Dead()
	if f.replicator == nil {
		failing := f.agents.Failing()
		for name, edge := range view.edges {
			if !failing[agentCheck(edge)] {
				in.LiveAgents = append(in.LiveAgents, name)
			}
		}
	}
	return in, v
}

// agentCheck shows that an edge's agent runs, where there is no replication session to show it.
func agentCheck(edge advertise.EdgeReport) model.Check {
	return model.Check{Target: edge.HTTP, HTTPPath: "/livez", Interval: time.Second, FailureThreshold: 2}
}
