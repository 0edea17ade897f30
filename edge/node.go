// Package edge runs one node: it takes the cluster's state, plans, and keeps
// the kernel, the routers and the other edges in step with the plan.
package edge

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/edgelb/edgelb/edge/announce/bgp"
	"github.com/edgelb/edgelb/edge/cadence"
	"github.com/edgelb/edgelb/edge/dataplane"
	"github.com/edgelb/edgelb/edge/dataplane/iptables"
	"github.com/edgelb/edgelb/edge/dataplane/routing"
	"github.com/edgelb/edgelb/edge/health"
	"github.com/edgelb/edgelb/edge/healthport"
	"github.com/edgelb/edgelb/edge/hostcheck"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
	"github.com/edgelb/edgelb/edge/replica"
)

const (
	// tick is the pace of drift checks, retries and timers.
	tick = time.Second
	// These bound the rest after a round, during which events are merged.
	minPause, maxPause = 2 * time.Millisecond, time.Second
)

// Cluster is the node's view of the cluster.
type Cluster struct {
	*plan.Planner
	// Edges has what each edge, this one too, last reported.
	Edges map[model.NodeName]EdgeReport
	// Keys authenticate replication, the current one first.
	Keys [][]byte

	revisions revisionBook
}

// Node's exported methods are safe for concurrent use. All else belongs to Run's goroutine.
type Node struct {
	config Config
	log    *slog.Logger

	backend            dataplane.Backend
	pinner             dataplane.Pinner
	forwardAccept      *iptables.ForwardAccept
	removeOtherBackend func(context.Context) error
	router             *routing.Router
	speaker            *bgp.Speaker
	prober             *health.Prober
	checker            *health.Checker
	replicator         *replica.Replicator
	healthPorts        healthport.Servers
	hostChecker        hostcheck.Checker
	metrics            *metrics

	inbox struct {
		sync.Mutex
		edits []func(*Cluster)
		// since is when the oldest edit came.
		since time.Time
	}
	wake chan struct{}
	// calls are run between rounds.
	calls    chan func()
	statuses chan Status
	status   atomic.Pointer[Status]
	lastBeat atomic.Pointer[time.Time]
	checks   atomic.Pointer[[]hostcheck.Result]

	cluster   Cluster
	kernel    kernelState
	announcer announcer
	isolator  isolator
	sweeper   sweeper
	liveness  liveness
	problems  problemLists
}

// New checks that the node can do what config asks. It changes nothing.
func New(ctx context.Context, config Config) (*Node, error) {
	config.Plan.Families = config.Sysctls.Families()
	if _, err := config.Sysctls.Get("ipv4/ip_forward"); err != nil {
		return nil, fmt.Errorf("read the network sysctls: %w", err)
	}
	n := &Node{config: config, log: config.Log, wake: make(chan struct{}, 1), calls: make(chan func()), statuses: make(chan Status, 1)}
	n.status.Store(&Status{Err: errStarting})
	err := n.openBackend(ctx)
	if err != nil {
		return nil, err
	}
	self := n.config.Plan
	n.router, err = routing.New(routing.Config{Node: self.Node, Families: self.Families, Marks: self.Marks, HashSeed: self.HashSeed, Sysctls: config.Sysctls})
	if err != nil {
		return nil, err
	}
	if n.prober, err = health.NewProber(n.log, n.poke); err != nil {
		return nil, fmt.Errorf("probing other nodes needs CAP_NET_RAW: %w", err)
	}
	n.checker = health.NewChecker(n.log, n.poke)
	n.speaker = bgp.New(bgp.Config{Log: n.log, Node: self.Node, Changed: n.poke})
	if config.ReplicationPort != 0 {
		n.replicator = replica.NewReplicator(replica.Config{
			Log: n.log, Node: self.Node, Marks: self.Marks, Port: config.ReplicationPort, Pinner: n.pinner, Changed: n.poke,
		})
	}
	n.cluster = Cluster{Planner: plan.New(self), Edges: map[model.NodeName]EdgeReport{}, revisions: revisionBook{seen: map[model.Owner]model.Revision{}}}
	n.healthPorts.Healthy = func() bool { return n.Healthy() == nil }
	n.metrics = newMetrics(n)
	return n, nil
}

// Edit queues a change to the view of the cluster.
func (n *Node) Edit(edit func(*Cluster)) {
	n.inbox.Lock()
	if len(n.inbox.edits) == 0 {
		n.inbox.since = time.Now()
	}
	n.inbox.edits = append(n.inbox.edits, edit)
	n.inbox.Unlock()
	n.poke()
}

func (n *Node) poke() {
	select {
	case n.wake <- struct{}{}:
	default:
	}
}

// takeEdits returns when the oldest edit came, or the zero time if there was none.
func (n *Node) takeEdits() (since time.Time) {
	n.inbox.Lock()
	edits, since := n.inbox.edits, n.inbox.since
	n.inbox.edits, n.inbox.since = nil, time.Time{}
	n.inbox.Unlock()
	for _, edit := range edits {
		edit(&n.cluster)
	}
	return since
}

// Run must be called only once the edits give a complete view of the cluster.
// When it returns, the kernel goes on forwarding.
func (n *Node) Run(ctx context.Context) error {
	defer n.close(ctx)
	n.announcer.preserved = n.router.Forwarding()
	n.kernel.needsSync = true
	var ticks <-chan time.Time
	for ticked := true; ctx.Err() == nil; {
		start := time.Now()
		n.lastBeat.Store(&start)
		if ticked {
			ticks = time.After(cadence.Until(start, tick))
		}
		// A write is finished, not cut short, when the agent is told to stop.
		n.round(context.WithoutCancel(ctx), start, ticked)
		// Resting as long as the round took merges a storm, and delays a lone change little.
		if took := time.Since(start); took > minPause {
			sleep(ctx, min(took, maxPause))
		}
		ticked = n.wait(ctx, ticks)
	}
	return nil
}

func (n *Node) wait(ctx context.Context, ticks <-chan time.Time) (ticked bool) {
	for {
		select {
		case call := <-n.calls:
			call()
		case <-ticks:
			return true
		case <-n.wake:
			return false
		case <-ctx.Done():
			return false
		}
	}
}

func sleep(ctx context.Context, duration time.Duration) {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
}

// round holds the order. On the way up: devices, routes, rules, announcements. On the way down, the reverse.
func (n *Node) round(ctx context.Context, now time.Time, ticked bool) {
	since := n.takeEdits()
	if ticked {
		n.detectDrift(ctx, now)
	}
	n.liveness.silent = n.prober.Dead()
	n.cluster.SetDead(n.liveness.dead())
	n.cluster.SetFailing(n.checker.Failing())
	n.readMachine()
	change := n.cluster.Update()

	if change.Served {
		n.withdrawUnserved()
	}
	wrote := n.program(ctx, change, now)
	if wrote && !since.IsZero() && n.kernel.rounds > 1 {
		n.metrics.programming.Observe(time.Since(since).Seconds())
	}
	n.watchOthers(ctx, change, ticked)
	n.announce(change, now)
	n.publish(change)
	n.isolate(ctx, change.Rules, now)
	n.sweep(change.Rules.Frontends)
	if ticked {
		n.tidy(ctx, now)
	}
}

// watchOthers hands the plan to the parts that look beyond the kernel.
func (n *Node) watchOthers(ctx context.Context, change plan.Change, ticked bool) {
	if change.Probes {
		probes := n.cluster.Probes()
		n.liveness.probed = len(probes)
		n.prober.Set(probes)
	}
	if change.Checks {
		n.checker.Set(n.cluster.Checks())
	}
	if change.HealthPorts || ticked && len(n.problems.healthPorts) > 0 {
		n.problems.healthPorts = n.healthPorts.Set(ctx, n.cluster.Plan().HealthPorts)
	}
	n.replicate(change)
}

func (n *Node) close(ctx context.Context) {
	n.speaker.Close()
	if n.replicator != nil {
		n.replicator.Close()
	}
	n.prober.Close()
	n.checker.Close()
	n.healthPorts.Set(ctx, nil)
	if err := errors.Join(n.backend.Close(), n.router.Close()); err != nil {
		n.log.Warn("could not close a kernel socket", "error", err)
	}
}
