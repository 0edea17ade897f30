package replica

import (
	"errors"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/conntrack"
	"github.com/edgelb/edgelb/edge/model"
)

// Flows are found in two ways, each with a bounded cost.
//
// A sweep lists the kernel's entries by mark. It finds everything, ends and
// timeouts too, but costs in proportion to the table, so it takes at most
// 1/sweepShare of a core. Events for new entries keep a large table's new
// flows from waiting for a sweep. They cost the kernel something for every
// connection, so above maxEventsPerTick they are turned off.
const (
	sweepShare         = 50
	minSweep, maxSweep = time.Second, 15 * time.Second
	idleSweep          = 30 * time.Second
	maxEventsPerTick   = 500
	eventPause         = 5 * time.Second
	// minAge, with a tick's delay, keeps flows of under a second from being copied.
	minAge   = 700 * time.Millisecond
	maxYoung = 1 << 18
)

// watcher holds the sockets and the schedule for looking at the kernel's entries.
type watcher struct {
	conn, events *conntrack.Conn
	listenAfter  time.Time

	lastTick, lastSweep time.Time
	period              time.Duration
	// adopted says that the entries which were there at the start have been read.
	adopted bool
	// settled says that the last sweep saw nothing, and no flow has begun nor the plan changed since.
	settled bool
	// young are flows to look at again once they are old enough, in order.
	young []youngFlow
}

type youngFlow struct {
	key conntrack.Tuple
	due time.Time
}

func (w *watcher) close() {
	if w.conn != nil {
		w.conn.Close()
		w.conn = nil
	}
	w.stopEvents()
}

func (w *watcher) stopEvents() {
	if w.events != nil {
		w.events.Close()
		w.events = nil
	}
}

func (w *watcher) lag() time.Duration {
	if w.events != nil {
		return 0
	}
	return w.period
}

func (w *watcher) remember(key conntrack.Tuple) {
	w.settled = false
	if len(w.young) < maxYoung {
		w.young = append(w.young, youngFlow{key, time.Now().Add(minAge)})
	}
}

func (r *Replicator) watching() bool {
	return r.sharing() || r.desired.Direct != nil || len(r.table.flows) > 0 || len(r.pins.flows) > 0
}

// adopt opens the socket, and reads the kernel's entries if that was not yet done.
func (r *Replicator) adopt() (err error) {
	if r.watch.conn == nil {
		if err := r.host(func() error { r.watch.conn, err = conntrack.Open(); return err }); err != nil {
			return err
		}
	}
	if r.watch.adopted {
		return nil
	}
	return r.sweep()
}

func (r *Replicator) watchKernel() error {
	w := &r.watch
	if err := r.adopt(); err != nil {
		return err
	}
	if !r.watching() {
		w.stopEvents()
		return nil
	}
	if err := r.readEvents(); err != nil {
		return err
	}
	period := w.period
	if w.events != nil {
		period = min(2*period, maxSweep) // it has only ends and timeouts to find
	}
	if w.settled && w.events != nil && len(r.table.flows)+len(r.pins.flows) == 0 {
		period = max(period, idleSweep)
	}
	if time.Since(w.lastSweep) >= period {
		if err := r.sweep(); err != nil {
			return err
		}
	}
	if err := r.reviewYoung(); err != nil {
		return err
	}
	if err := r.feedOwnPins(); err != nil {
		r.report(err)
	}
	return r.table.retry()
}

func (r *Replicator) readEvents() (err error) {
	w := &r.watch
	if w.events == nil {
		if time.Now().Before(w.listenAfter) {
			return nil
		}
		w.settled, w.listenAfter = false, time.Now().Add(eventPause)
		return r.host(func() error { w.events, err = conntrack.Listen(); return err })
	}
	err = w.events.Events(maxEventsPerTick, func(e *conntrack.Entry) {
		if r.isShared(e) || r.isDirect(e) {
			w.remember(e.Original)
		}
	})
	if errors.Is(err, conntrack.ErrEventsLost) {
		w.stopEvents()
		w.listenAfter = time.Now().Add(eventPause)
		return nil
	}
	return err
}

func (r *Replicator) isSteered(e *conntrack.Entry) bool {
	return hasSteerMark(e, r.Marks) && e.OriginalZone == 0 && e.ReplyZone == 0
}

// shares reports whether a flow's copies go to the other edges.
func (r *Replicator) shares(key conntrack.Tuple) bool {
	return r.sharing() && r.replicated(key.Destination.Addr())
}

func (r *Replicator) isShared(e *conntrack.Entry) bool { return r.isSteered(e) && r.shares(e.Original) }

func (r *Replicator) isDirect(e *conntrack.Entry) bool {
	return e.Mark&r.Marks.All() == r.Marks.Keep() && e.OriginalZone == 0 &&
		r.desired.Direct != nil && r.desired.Direct(e.Original.Destination.Addr())
}

func (r *Replicator) sweep() error {
	// The cost is taken in CPU time, so that a busy node does not sweep less often.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	w, start := &r.watch, threadTime()
	w.lastSweep, w.settled = time.Now(), true
	r.table.sweep++
	r.pins.sweep++

	common := r.Marks.Steer() & r.Marks.Reset() & r.Marks.Keep()
	filter := conntrack.Filter{Mark: common, Mask: common}
	if !w.adopted {
		if err := r.table.findShadows(); err != nil {
			return err
		}
	}
	unproven := map[model.Protocol]int{}
	err := w.conn.Dump(filter, func(e *conntrack.Entry) {
		var isNew bool
		if r.isSteered(e) {
			isNew = r.table.observe(e) == nil && isOpen(e) && r.shares(e.Original)
		} else if r.isDirect(e) {
			isNew = !r.observePin(e) && isPinnable(e)
		}
		switch {
		case !w.adopted && r.isSteered(e) && isClosed(e) && !isFresh(e):
			// It ended while no agent ran, so the other edges still hold it.
			r.table.ended.add(e.Original, closedBy(e))
		case !isNew:
		case !w.adopted && r.isSteered(e) && (e.Status&conntrack.Assured != 0 || e.Flags[0]&conntrack.Liberal != 0):
			r.table.adopt(e)
		case !w.adopted && e.Status&conntrack.Assured != 0:
			r.addPin(e)
		case e.Status&conntrack.Assured != 0:
			w.remember(e.Original)
		case unproven[e.Original.Protocol]+r.table.unproven[e.Original.Protocol]+r.pins.unproven < maxUnproven:
			unproven[e.Original.Protocol]++
			w.remember(e.Original)
		}
	})
	if err != nil {
		return err
	}
	r.pins.forgetUnseen()
	err = r.table.finishSweep()
	if w.adopted || w.period == 0 {
		w.period = min(max(sweepShare*(threadTime()-start), minSweep), maxSweep)
	}
	w.adopted = err == nil || w.adopted
	return err
}

func threadTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now) // cannot fail for this clock
	return time.Duration(now.Nano())
}

// reviewYoung shares the flows that have come of age and are still open.
func (r *Replicator) reviewYoung() error {
	w, now := &r.watch, time.Now()
	var batch conntrack.Batch
	// An event and a sweep may both have found a flow. Read twice before its
	// export is written, it would look like a new connection on the same tuple.
	asked := map[conntrack.Tuple]bool{}
	for ; len(w.young) > 0 && !w.young[0].due.After(now); w.young = w.young[1:] {
		if key := w.young[0].key; !asked[key] {
			asked[key] = true
			batch.Get(key)
		}
	}
	if len(w.young) == 0 {
		w.young = nil
	}
	err := w.conn.Run(&batch, func(_ int, e *conntrack.Entry, _ error) {
		switch {
		case e == nil:
		case r.isShared(e) && r.table.observe(e) == nil && isOpen(e):
			r.table.export(e)
		case r.isDirect(e) && !r.observePin(e) && isPinnable(e):
			r.addPin(e)
		}
	})
	return errors.Join(err, r.table.flush())
}
