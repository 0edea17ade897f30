package replica

import (
	"context"
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/edgelb/edgelb/edge/dataplane"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// Config is what a replicator keeps for life.
type Config struct {
	Log   *slog.Logger
	Node  model.NodeName
	Marks model.Marks
	// Port is the TCP port on which every edge listens.
	Port uint16
	// Pinner is nil if the back end cannot pin flows.
	Pinner dataplane.Pinner
	// Changed is called when Status's Synced, Peers or LastError changes. It must not block.
	Changed func()
}

// Desired is a node's part in replication. Its functions are called from another goroutine.
type Desired struct {
	// Address is this node's end of the underlay.
	Address netip.Addr
	Edge    bool
	// Edges are the other edges.
	Edges []plan.RemoteNode
	// Feeders are the nodes with Direct pods, for whose pins a joining edge waits.
	Feeders []model.NodeName
	// Keys are the shared keys, the current one first.
	Keys [][]byte
	// Replicated reports whether flows to a service address are copied or pinned.
	Replicated func(netip.Addr) bool
	// Direct reports whether a Direct address has pods on this node. It is nil if none has.
	Direct func(netip.Addr) bool
	// Local reports whether a pod is on this node.
	Local func(netip.Addr) bool
}

// Status is a replicator's state.
type Status struct {
	// Synced says that this edge may announce: it has a full copy from every
	// node that it can reach, or has waited as long as it will.
	Synced bool
	// Lag is how much later than intended a new flow may reach the slowest peer.
	Lag time.Duration
	// Flows counts the flows that this edge shares, and Pins the Direct flows that this node reports.
	Flows, Pins int
	// Peers are the edges to which this node has a session, sorted. A drain takes it as proof that their agents run.
	Peers []model.NodeName
	// LastError is the trouble of the moment, if any.
	LastError string
	Counters
}

// Counters count from the replicator's start.
type Counters struct {
	// Sent and Received count messages about flows.
	Sent, Received uint64
	// FullCopies counts those that were sent.
	FullCopies uint64
	// Refused counts messages about addresses that are not replicated, or from nodes that may not send them.
	Refused uint64
	// Conflicts counts copies given up because another flow held one of their tuples.
	Conflicts uint64
	// Rejected counts connections that did not prove a key.
	Rejected uint64
}

// Replicator copies this edge's flows to the other edges and theirs to this
// one, and tells the edges which Direct flows this node serves. Its methods do
// not block, and are safe for concurrent use.
type Replicator struct {
	Config
	host        host
	ctx         context.Context //nolint:containedctx // it is the replicator's lifetime
	cancel      context.CancelFunc
	running     sync.WaitGroup
	calls       chan func()
	wake        chan struct{}
	credentials atomic.Pointer[credentials]
	rejected    atomic.Uint64

	mu     sync.Mutex
	next   Desired
	resync bool
	status Status

	loopState
}

// credentials are what a new session needs.
type credentials struct {
	keys  keyring
	hello hello
}

// NewReplicator starts a replicator, which does nothing until Set is called.
func NewReplicator(config Config) *Replicator { return newReplicator(config, thisHost) }

func newReplicator(config Config, host host) *Replicator {
	r := &Replicator{Config: config, host: host, calls: make(chan func()), wake: make(chan struct{}, 1)}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	r.running.Go(r.run)
	return r
}

// Set replaces the desired state.
func (r *Replicator) Set(desired Desired) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if desired.Edge && !r.next.Edge {
		r.resync, r.status.Synced = true, false
	}
	r.next = desired
	signal(r.wake)
}

// Resync takes a new full copy, for an edge that was cut off or lost its pins.
// Synced is false from now until the copy is in.
func (r *Replicator) Resync() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.next.Edge {
		r.resync, r.status.Synced = true, false
		signal(r.wake)
	}
}

// Status returns the current state.
func (r *Replicator) Status() Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	status := r.status
	status.Rejected = r.rejected.Load()
	return status
}

// Close ends all sessions. The copies stay in the kernel, for the next agent to adopt.
func (r *Replicator) Close() {
	r.cancel()
	r.running.Wait()
}

// inLoop runs f in the goroutine that owns loopState, unless ctx ends first.
func (r *Replicator) inLoop(ctx context.Context, f func()) {
	done := make(chan struct{})
	call := func() {
		defer close(done)
		if ctx.Err() == nil {
			f()
		}
	}
	select {
	case r.calls <- call:
		<-done
	case <-ctx.Done():
	}
}
