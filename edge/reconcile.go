package edge

import (
	"context"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/edgelb/edgelb/edge/advertise"
	"github.com/edgelb/edgelb/edge/cadence"
	"github.com/edgelb/edgelb/edge/dataplane"
	"github.com/edgelb/edgelb/edge/healthport"
	"github.com/edgelb/edgelb/edge/hostcheck"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

const checkEvery = 15 * time.Second

// reconciler owns the planner. It hands each change to the other parts, and waits for none.
type reconciler struct {
	*Node
	cluster Cluster
	// self is Config.Plan, with the capabilities as of facts.
	self model.Config
	// last is the last update submitted, without its Delta.
	last dataplane.Update
	next view
	// roleSince is the generation in which the node became an edge, or a worker.
	roleSince dataplane.Generation
	// choosesSince is the first one planned after an edge has tried its fast path, or zero.
	choosesSince dataplane.Generation
	replication  replicationFeed
	peers        model.UplinkPeers
	// sliceAt is the generation of a large service's last slice, and since the time of the edits being planned.
	sliceAt dataplane.Generation
	since   time.Time

	healthPorts            healthport.Servers
	problems, portProblems []model.Problem
	hostChecker            hostcheck.Checker
	checks                 atomic.Pointer[[]hostcheck.Result]
	checkAt                time.Time
}

func newReconciler(n *Node) *reconciler {
	r := &reconciler{Node: n, self: n.config.Plan}
	r.cluster = Cluster{Planner: plan.New(r.self), Edges: map[model.NodeName]advertise.EdgeReport{}, revisions: newRevisionBook()}
	r.cluster.DraftLarge(func(d *plan.Draft) { n.draft(d, r.since) })
	r.healthPorts.Healthy = func() bool { return n.Healthy() == nil }
	return r
}

func (r *reconciler) step(ctx context.Context, now time.Time, ticked bool) (rest time.Duration) {
	update := dataplane.Update{Generation: r.last.Generation + 1, Since: r.takeEdits(&r.cluster)}
	if addresses := r.cluster.Addresses(); len(addresses) > 0 {
		update.Underlay = addresses[0]
	}
	update.Unnumbered = r.cluster.Unnumbered()
	r.tellPeers()
	if r.last.Generation == 0 {
		r.stack.Survey(update.Underlay, update.Unnumbered...)
	}
	if update.Facts = r.stack.Facts(); update.Facts != r.last.Facts || update.Underlay != r.last.Underlay {
		r.allowFor(update.Facts, update.Underlay)
	}
	r.cluster.SetDead(advertise.Liveness{Silent: r.prober.Dead(), Probed: r.next.liveness.Probed}.Dead())
	triedFastPath := r.fastPath.Tried()
	r.self.ConsistentHash = r.fastPath.Chooses()
	r.cluster.SetConsistentHash(r.self.ConsistentHash)
	r.cluster.SetFailing(r.checker.Failing())
	kernel := r.stack.State()
	r.cluster.SetBusy(kernel.Err == nil && kernel.Generation < r.sliceAt)
	r.since = update.Since
	change := r.cluster.Update()

	// What follows grows with the cluster, not with the change. Resting as long merges a storm.
	start := time.Now()
	delta := r.cluster.Delta(change)
	writes := !delta.Empty() || update.Facts != r.last.Facts || update.Underlay != r.last.Underlay || !slices.Equal(update.Unnumbered, r.last.Unnumbered)
	if writes {
		r.last = update
	}
	if change.More {
		if writes {
			r.sliceAt = update.Generation
		}
		r.planning.Wake()
	}
	// The routers hear of a withdrawal first. What is new waits for its rules.
	r.updateView(change, triedFastPath)
	if update.Delta = delta; writes {
		r.stack.Submit(update)
	}
	if change.Checks {
		r.setChecks(r.cluster.ChecksByService())
	}
	if change.HealthPorts || ticked && len(r.portProblems) > 0 {
		r.portProblems = r.healthPorts.Set(ctx, r.cluster.Plan().HealthPorts)
		slices.SortFunc(r.portProblems, func(a, b model.Problem) int { return a.Owner.Compare(b.Owner) })
	}
	if change.Problems {
		r.problems = r.cluster.Problems()
	}
	r.cluster.revisions.note(r.last.Generation, change.Problems, r.cluster.Planned)
	r.publish(ctx, now)
	return min(time.Since(start), cadence.Tick)
}

// allowFor tells the planner what the data plane has learnt.
func (r *reconciler) allowFor(facts *dataplane.Facts, underlay netip.Addr) {
	if len(facts.Capabilities.Lacks.Features) > len(r.self.Lacks.Features) {
		r.self = r.withCapabilities(facts.Capabilities)
		r.cluster.SetCapabilities(r.self.Capabilities)
	}
	machine := facts.Machine
	if r.cannotTunnel(facts, underlay) != nil {
		machine.UplinkMTU = 0
	}
	r.cluster.SetMachine(machine)
	r.cluster.SetRefused(facts.Refused)
	r.cluster.SetIPv6Error(facts.IPv6Error)
}

func (r *reconciler) updateView(change plan.Change, triedFastPath bool) {
	next := r.next
	if change.Served {
		isEdge := r.cluster.Plan().Routes.Tunnel.OnEdge()
		if next.offer == nil || next.offer.Edge != isEdge {
			r.roleSince, r.choosesSince = r.last.Generation, 0
		}
		next.offer = &advertise.Offer{
			Generation: r.last.Generation, Edge: isEdge, Addresses: r.cluster.Addresses(), Served: r.cluster.Served(), Sessions: r.cluster.Sessions(),
			Layer2:           r.cluster.Layer2(),
			ExternallyRouted: r.cluster.ExternallyRouted(),
		}
	}
	if change.Probes {
		probes := r.cluster.Probes()
		r.prober.Set(probes, r.cluster.ProbeInterval())
		next.liveness = advertise.Liveness{Probed: len(probes), EndpointNodes: r.cluster.EndpointNodes()}
	}
	// Replication waits for the rules of the node's role: a pin has nowhere to go before them.
	written := r.stack.State().Generation
	r.replicate(change, written >= r.roleSince)
	if r.choosesSince == 0 && next.offer.Edge && triedFastPath {
		r.choosesSince = r.last.Generation
	}
	next.actsAsEdge = r.choosesSince != 0 && written >= r.choosesSince
	next.keys = r.cluster.Keys
	if !change.Served && !change.Probes && next.actsAsEdge == r.next.actsAsEdge && reflect.DeepEqual(next.keys, r.next.keys) &&
		reflect.DeepEqual(next.edges, r.cluster.Edges) {
		return
	}
	next.edges = maps.Clone(r.cluster.Edges)
	var agents []model.Check
	for name, edge := range next.edges {
		if r.replicator == nil && next.offer.Edge && name != r.self.Node {
			agents = append(agents, agentCheck(edge))
		}
	}
	r.agents.Set(map[model.Owner][]model.Check{{}: agents})
	r.next = next
	r.view.Store(&next)
	r.failover.Wake()
}

// checkHost looks at the host beside the agent's other work.
func (r *reconciler) checkHost(ctx context.Context, now time.Time, v *verdict) {
	if now.Before(r.checkAt) {
		return
	}
	r.checkAt = now.Add(checkEvery)
	current := r.cluster.Plan()
	input := hostcheck.Input{
		Config: r.self, Sysctls: r.config.Sysctls, ReplicationPort: r.config.ReplicationPort,
		Addresses: r.cluster.Addresses(), Machine: r.last.Facts.Machine, Tunnel: current.Routes.Tunnel, Replies: current.Routes.Replies,
		LocalPods: current.Rules.Host.LocalPods, Frontends: slices.Collect(maps.Values(current.Rules.Frontends)), Sessions: v.network.Sessions,
	}
	go func() {
		ctx, cancel := context.WithTimeout(ctx, checkEvery)
		defer cancel()
		r.checks.Store(new(r.hostChecker.Run(ctx, input)))
		r.planning.Wake()
	}()
}
