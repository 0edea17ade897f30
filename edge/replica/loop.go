package replica

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/edgelb/edgelb/edge/cadence"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

const (
	tickInterval = 250 * time.Millisecond
	// A joining edge waits this long for a peer that it cannot dial, for one
	// that has not dialled it, and for a copy that has begun.
	unreachableWait = 1500 * time.Millisecond
	silentWait      = 4 * time.Second
	copyWait        = 30 * time.Second
	// errorMemory is how long Status shows an error that has not come again.
	errorMemory = 10 * time.Second
	maxUnknown  = 1024
)

var (
	errResync     = errors.New("a new full copy is needed")
	errKeyRetired = errors.New("the session's key was retired")
)

// loopState belongs to the goroutine that runs run.
type loopState struct {
	desired Desired
	keyErr  error

	senders       map[model.NodeName]*sender
	inbound       map[model.NodeName]*session
	stopListening func()
	listenErr     error

	// copied holds the peers whose full copy came after syncStart.
	copied    map[model.NodeName]bool
	syncStart time.Time
	synced    bool
	// unknown holds addresses that peers spoke of before this node knew them.
	unknown map[netip.Addr]bool

	watch    watcher
	table    table
	pins     pinFeed
	news     []byte
	counters Counters
	err      error
	errTime  time.Time
}

func (r *Replicator) run() {
	r.senders, r.inbound = map[model.NodeName]*sender{}, map[model.NodeName]*session{}
	r.copied, r.unknown = map[model.NodeName]bool{}, map[netip.Addr]bool{}
	r.table, r.pins = newTable(r), newPinFeed()
	r.credentials.Store(&credentials{hello: hello{node: r.Node}})
	defer r.watch.close()
	defer r.disconnect()

	timer := time.NewTimer(tickInterval)
	timer.Stop()
	for {
		select {
		case <-r.ctx.Done():
			return
		case call := <-r.calls:
			call()
		case <-r.wake:
			r.configure()
			// Frequent changes must neither put the next tick off nor bring it forward.
			timer.Reset(cadence.Until(r.watch.lastTick, tickInterval))
		case <-timer.C:
			if busy := r.tick(); busy {
				timer.Reset(cadence.Until(time.Now(), tickInterval))
			}
		}
		r.broadcast()
		r.publish()
	}
}

func (r *Replicator) configure() {
	r.mu.Lock()
	desired, resync := r.next, r.resync
	r.resync = false
	r.mu.Unlock()

	wasSharing, old, own := r.sharing(), r.desired, *r.credentials.Load()
	r.desired = desired
	if own.keys == nil || !slices.EqualFunc(desired.Keys, old.Keys, bytes.Equal) {
		own.keys, r.keyErr = newKeyring(desired.Keys)
	}
	if resync || desired.Address != old.Address || desired.Edge != old.Edge {
		r.disconnect()
		own.hello.epoch = epoch(rand.Uint64())
	}
	if resync {
		r.synced, r.syncStart = false, time.Now()
		clear(r.copied)
		r.pins.repeat()
	}
	r.credentials.Store(&own)
	if r.sharing() && !wasSharing {
		r.watch.adopted = false
	}
	r.watch.settled = false
	r.connect()
}

// sharing reports whether this node copies flows to other edges.
func (r *Replicator) sharing() bool { return r.desired.Edge && len(r.desired.Edges) > 0 }

func (r *Replicator) replicated(address netip.Addr) bool {
	return r.desired.Edge && r.desired.Replicated != nil && r.desired.Replicated(address)
}

// connect makes the listener, the senders and the sessions agree with what is desired.
func (r *Replicator) connect() {
	desired, keys := &r.desired, r.credentials.Load().keys
	usable := desired.Address.IsValid() && len(keys) > 0
	if usable && desired.Edge && r.stopListening == nil {
		r.stopListening, r.listenErr = r.listen(netip.AddrPortFrom(desired.Address, r.Port))
	}
	wanted := map[model.NodeName]netip.AddrPort{}
	for _, edge := range desired.Edges {
		if usable && (desired.Edge || desired.Direct != nil) && edge.Underlay.IsValid() {
			wanted[edge.Name] = netip.AddrPortFrom(edge.Underlay, r.Port)
		}
	}
	for name, s := range r.senders {
		if wanted[name] != s.to {
			s.stop()
			delete(r.senders, name)
		} else if s.session != nil && keys.find(s.session.key) == nil {
			s.session.close(errKeyRetired)
		}
	}
	for name, to := range wanted {
		if r.senders[name] == nil {
			r.senders[name] = r.startSender(name, desired.Address, to)
		}
	}
	missed := slices.ContainsFunc(slices.Collect(maps.Keys(r.unknown)), r.replicated)
	if missed || len(r.unknown) >= maxUnknown {
		clear(r.unknown)
		missed = true
	}
	for _, s := range r.inbound {
		if keys.find(s.key) == nil {
			s.close(errKeyRetired)
		} else if missed {
			s.close(errResync)
		}
	}
}

func (r *Replicator) disconnect() {
	if r.stopListening != nil {
		r.stopListening()
	}
	r.stopListening, r.listenErr = nil, nil
	for _, s := range r.senders {
		s.stop()
	}
	clear(r.senders)
	clear(r.inbound)
}

// tick does the periodic work and reports whether there will be more.
func (r *Replicator) tick() (busy bool) {
	r.watch.lastTick = time.Now()
	r.connect()
	if err := r.watchKernel(); err != nil {
		r.fail(err)
	}
	return r.desired.Edge || r.watching() || r.err != nil
}

// fail gives up the sockets after an error. The next sweep finds whatever was missed.
func (r *Replicator) fail(err error) {
	r.report(err)
	r.watch.close()
}

func (r *Replicator) report(err error) {
	if r.err == nil || r.err.Error() != err.Error() {
		r.Log.Error("flow replication failed", "error", err)
	}
	r.err, r.errTime = err, time.Now()
}

// tell queues a message for every edge.
func (r *Replicator) tell(m *message) {
	r.news = m.appendTo(r.news)
	r.counters.Sent++
}

func (r *Replicator) broadcast() {
	if len(r.news) == 0 {
		return
	}
	for _, s := range r.senders {
		if s.session != nil && !s.queue.push(r.news) {
			s.session.close(errTooSlow)
		}
	}
	r.news = nil
}

func (r *Replicator) fullCopy() []byte {
	if err := r.adopt(); err != nil {
		r.fail(err)
	}
	r.counters.FullCopies++
	return (&message{kind: kindCopied}).appendTo(r.pins.appendAll(r.table.appendAll(nil)))
}

// waitingForCopies reports whether some peer's full copy is still worth waiting for.
func (r *Replicator) waitingForCopies() bool {
	waited := time.Since(r.syncStart)
	waitingFor := func(node model.NodeName) bool {
		switch s := r.senders[node]; {
		case node == r.Node || r.copied[node]:
			return false
		case r.inbound[node] != nil:
			return waited < copyWait
		case s != nil && s.unreachable:
			return waited < unreachableWait
		}
		return waited < silentWait
	}
	return slices.ContainsFunc(r.desired.Edges, func(edge plan.RemoteNode) bool { return waitingFor(edge.Name) }) ||
		r.Pinner != nil && slices.ContainsFunc(r.desired.Feeders, waitingFor)
}

func (r *Replicator) publish() {
	r.synced = r.synced || !r.waitingForCopies()
	if time.Since(r.errTime) > errorMemory {
		r.err = nil
	}
	status := Status{Flows: len(r.table.flows), Pins: len(r.pins.flows), Counters: r.counters}
	var failed *sender
	for _, s := range r.senders {
		if s.session != nil {
			status.Peers = append(status.Peers, s.peer)
			status.Lag = max(status.Lag, r.watch.lag()+time.Duration(s.lag.Load()))
		} else if s.err != nil && (failed == nil || s.peer < failed.peer) {
			failed = s
		}
	}
	slices.Sort(status.Peers)
	var keyErr, sendErr error
	if len(r.desired.Edges) > 0 && (r.desired.Edge || r.desired.Direct != nil) {
		keyErr = r.keyErr
	}
	if failed != nil {
		sendErr = failed.err
	}
	if err := cmp.Or(keyErr, r.listenErr, r.err, sendErr); err != nil {
		status.LastError = err.Error()
	}

	r.mu.Lock()
	status.Synced = r.synced && !r.resync
	old := r.status
	r.status = status
	r.mu.Unlock()
	if status.Synced != old.Synced || !slices.Equal(status.Peers, old.Peers) || status.LastError != old.LastError {
		r.Changed()
	}
}

func (r *Replicator) allEdgesConnected() bool {
	return !slices.ContainsFunc(r.desired.Edges, func(edge plan.RemoteNode) bool { return r.inbound[edge.Name] == nil })
}
