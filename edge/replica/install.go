package replica

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/edgelb/edgelb/edge/conntrack"
	"github.com/edgelb/edgelb/edge/model"
)

const (
	// raceAttempts is how often a copy is tried at once, when packets keep taking its place.
	raceAttempts = 4
	// A copy that another flow blocks is tried again, since that one's end may be on its way.
	deferInterval = time.Second
	deferLimit    = 20 * time.Second
	maxDeferred   = 4096
)

type deferredFlow struct {
	flow
	since, next instant
}

// install queues the creation of a copy.
func (t *table) install(f *flow) {
	if t.isLocal(f.pod) {
		t.blocked = append(t.blocked, *f) // most likely by the worker role's entry
		return
	}
	t.creating[t.batch.Len()] = *f
	t.batch.Create(f.entry(t.r.Marks))
}

func (t *table) installed(f *flow) *record {
	lease := t.now() + f.lease
	t.ended.forget(f.key)
	t.cancelDeferred(f)
	return t.add(f.key, &record{
		translation: f.translation, born: f.born, lease: lease, deadline: lease,
		facts: f.facts & sharedFacts, podPort: f.clientPort,
	})
}

// flush does the queued work on the kernel's entries.
func (t *table) flush() error {
	var refused error
	err := t.r.watch.conn.Run(&t.batch, func(i int, _ *conntrack.Entry, err error) {
		f, isCopy := t.creating[i]
		delete(t.creating, i)
		switch {
		case isCopy && errors.Is(err, syscall.EEXIST):
			t.blocked = append(t.blocked, f)
		case isCopy:
			t.postpone(&f)
			fallthrough
		case !errors.Is(err, syscall.ENOENT):
			refused = fmt.Errorf("write a conntrack entry: %w", err)
		}
	})
	if err == nil {
		for _, f := range t.creating {
			t.installed(&f)
		}
	}
	clear(t.creating)
	if refused != nil {
		t.r.report(refused)
	}
	blocked := t.blocked
	t.blocked = nil
	if err == nil {
		err = t.tendShadows()
	}
	for i := 0; i < len(blocked) && err == nil; i++ {
		err = t.installInPlace(&blocked[i])
	}
	return err
}

// installInPlace installs a copy in place of the entries that hold its tuples, if those may go.
func (t *table) installInPlace(f *flow) error {
	towardPod, local := f.towardPod(f.key), t.isLocal(f.pod)
	entry := f.entry(t.r.Marks)
	// The worker role may have changed the port once more, and the pod knows only that one.
	err := t.lookUp([]conntrack.Tuple{towardPod}, func(_ int, e *conntrack.Entry) {
		if e != nil && isOpen(e) && t.isWorkerEntry(e, towardPod) {
			entry.Reply, local = e.Reply, true
		}
	})
	for attempt := 0; attempt < raceAttempts && err == nil; attempt++ {
		var batch conntrack.Batch
		var conflict, shadowed bool
		err = t.lookUp([]conntrack.Tuple{f.key, entry.Reply, towardPod}, func(_ int, e *conntrack.Entry) {
			switch {
			case e == nil:
			case t.endedBeforeCopy(f, e):
				conflict = true // the next try tells the others
			case isShadow(e) && isOpen(e) && e.Reply == entry.Reply:
				shadowed = true
			case t.isWorkerEntry(e, towardPod), isDebris(e, entry.Reply):
				batch.Delete(e)
			default:
				conflict = true
			}
		})
		if err != nil || conflict {
			break
		}
		// One write, so the gap in which packets find no entry lasts microseconds.
		if local && !shadowed {
			batch.Create(t.shadowOf(towardPod, entry.Reply, f.facts, f.lease))
		}
		copyIndex, done := batch.Len(), true
		batch.Create(entry)
		shadowed = local
		err = t.r.watch.conn.Run(&batch, func(i int, _ *conntrack.Entry, err error) {
			done = done && i != copyIndex
			shadowed = shadowed && errors.Is(err, syscall.ENOENT)
		})
		if err == nil && done {
			rec := t.installed(f)
			rec.shadowed, rec.podPort = shadowed, entry.Reply.Destination.Port()
			return nil
		}
	}
	t.shadows.suspects = append(t.shadows.suspects, towardPod)
	t.postpone(f)
	return err
}

// isWorkerEntry reports whether e is this very flow as it arrived from another edge, or its shadow.
func (t *table) isWorkerEntry(e *conntrack.Entry, towardPod conntrack.Tuple) bool {
	mark := e.Mark & t.r.Marks.All()
	return e.Original == towardPod && e.Reply.Source == towardPod.Destination &&
		e.Reply.Destination.Addr() == towardPod.Source.Addr() && mark != 0 && mark < t.r.Marks.Steer()
}

// isDebris reports whether e carries no connection: it is closed, was never
// answered, or is a pod's reply that was taken for the start of a flow.
func isDebris(e *conntrack.Entry, reply conntrack.Tuple) bool {
	return isClosed(e) || e.Original == reply ||
		e.Original.Protocol == model.TCP && e.Status&conntrack.SeenReply == 0
}

func (t *table) postpone(f *flow) {
	now := t.now()
	if waiting := t.deferred[f.key]; waiting != nil {
		waiting.flow = *f
	} else if len(t.deferred) < maxDeferred {
		t.deferred[f.key] = &deferredFlow{flow: *f, since: now, next: now + tickInterval/2}
	} else {
		t.r.counters.Conflicts++
	}
}

func (t *table) cancelDeferred(f *flow) {
	if waiting := t.deferred[f.key]; waiting != nil && waiting.born <= f.born {
		delete(t.deferred, f.key)
	}
}

// retry tries the postponed copies whose turn has come.
func (t *table) retry() error {
	var due []message
	now := t.now()
	for key, waiting := range t.deferred {
		switch {
		case t.flows[key] != nil || !t.r.shares(key):
			delete(t.deferred, key)
		case now > waiting.since+deferLimit:
			delete(t.deferred, key)
			t.r.counters.Conflicts++
		case now >= waiting.next:
			waiting.next = now + deferInterval
			due = append(due, message{kind: kindOpen, flow: waiting.flow})
		}
	}
	return t.merge(due)
}
