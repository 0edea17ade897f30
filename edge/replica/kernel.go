package replica

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/conntrack"
	"github.com/edgelb/edgelb/edge/replica/transport"
)

// Flows are found in two ways, each with a bounded cost.
//
// A scan lists the kernel's entries by mark. It finds everything, ends and
// timeouts too, but costs in proportion to the table, so it takes at most
// 1/scanShare of a core. Events for new entries keep a large table's new
// flows from waiting for a scan. They cost the kernel something for every
// connection, so above maxEventsPerTick they are turned off.
const (
	scanShare        = 50
	minScan, maxScan = time.Second, 15 * time.Second
	idleScan         = 30 * time.Second
	maxEventsPerTick = 500
	eventPause       = 5 * time.Second
	readsPerBatch    = 256
)

// kernel holds the conntrack sockets, the work that waits for them, and the schedule of scans.
type kernel struct {
	onHost       func(open func() error) error
	conn, events *conntrack.Conn

	reads   []*Read
	writes  conntrack.Batch
	creates map[int]Create

	// eventsTried is when events were last turned on or lost.
	eventsTried, lastScan time.Time
	period                time.Duration
	// adopted says that the entries which were there at the start have been read.
	adopted bool
}

func (a *Read) queue(r *Replicator)  { r.kernel.reads = append(r.kernel.reads, a) }
func (a Update) queue(r *Replicator) { r.kernel.writes.Update(a.Tuple, a.Update) }
func (a Delete) queue(r *Replicator) { r.kernel.writes.Delete(&a.Entry) }
func (a Create) queue(r *Replicator) {
	r.kernel.creates[r.kernel.writes.Len()] = a
	r.kernel.writes.Create(a.Entry)
}

func (k *kernel) open() error {
	if k.conn != nil {
		return nil
	}
	return k.onHost(func() (err error) { k.conn, err = conntrack.Open(); return err })
}

func (k *kernel) close() {
	if k.conn != nil {
		k.conn.Close()
		k.conn = nil
	}
	k.stopEvents()
}

func (k *kernel) stopEvents() {
	if k.events != nil {
		k.events.Close()
		k.events, k.eventsTried = nil, time.Now()
	}
}

// fail gives up the sockets and the sessions. New full copies and the next scan bring whatever was missed.
func (r *Replicator) fail(err error) {
	r.report(err)
	r.kernel.close()
	r.kernel = kernel{onHost: r.kernel.onHost, creates: map[int]Create{}}
	r.transport.Set(transport.Desired{}, true)
}

// settle does the queued reads and writes, and those that follow from them.
func (r *Replicator) settle() {
	for k := &r.kernel; len(k.reads) > 0 || k.writes.Len() > 0; {
		err := k.open()
		if err == nil && k.writes.Len() > 0 {
			err = r.write()
		} else if err == nil {
			err = r.read()
		}
		if err != nil {
			r.fail(err)
		}
	}
	r.kernel.reads = nil
}

func (r *Replicator) write() error {
	batch, creates := r.kernel.writes, r.kernel.creates
	r.kernel.writes, r.kernel.creates = conntrack.Batch{}, map[int]Create{}
	return r.kernel.conn.Run(&batch, func(i int, _ *conntrack.Entry, err error) {
		if create, failed := creates[i]; failed {
			r.step(Refused(create))
		}
		if !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.EEXIST) {
			r.report(fmt.Errorf("write a conntrack entry: %w", err))
		}
	})
}

// read answers the first reads, up to a second one for the same flow.
func (r *Replicator) read() error {
	k, size := &r.kernel, min(len(r.kernel.reads), readsPerBatch)
	var batch conntrack.Batch
	found, taken := make([]Found, 0, size), make(map[conntrack.Tuple]bool, size)
	var slots []**conntrack.Entry
	for ; len(found) < size && !taken[k.reads[0].Key]; k.reads[0], k.reads = nil, k.reads[1:] {
		found, taken[k.reads[0].Key] = append(found, Found{Read: k.reads[0]}), true
		for i, tuple := range k.reads[0].Tuples() {
			if tuple.Source.IsValid() {
				batch.Get(tuple)
				slots = append(slots, &found[len(found)-1].Entries[i])
			}
		}
	}
	var failure error // which must not pass for a missing entry
	err := k.conn.Run(&batch, func(i int, e *conntrack.Entry, err error) {
		if e != nil {
			*slots[i] = new(*e)
		} else if !errors.Is(err, unix.ENOENT) {
			failure = fmt.Errorf("read a conntrack entry: %w", err)
		}
	})
	if err = errors.Join(err, failure); err == nil {
		for i := range found {
			r.step(&found[i])
		}
	}
	return err
}

func (r *Replicator) tick() {
	k := &r.kernel
	if !k.adopted {
		r.connect(false)
		return
	}
	if err := r.readEvents(); err != nil {
		r.report(err)
	}
	period := k.period
	if k.events != nil && r.state.idle() && k.lastScan.After(k.eventsTried) {
		period = idleScan
	} else if k.events != nil {
		period = min(2*period, maxScan) // it has only ends and timeouts to find
	}
	if time.Since(k.lastScan) >= period-tickInterval/2 {
		r.scan()
	}
	r.step(Tick{r.transport.Status().Unreachable})
}

func (r *Replicator) readEvents() (err error) {
	switch k := &r.kernel; {
	case !r.state.watching():
		k.stopEvents()
	case k.events != nil:
		if err = k.events.Events(maxEventsPerTick, func(e *conntrack.Entry) { r.step(Created{e}) }); err != nil {
			k.stopEvents()
		}
	case time.Since(k.eventsTried) >= eventPause:
		k.eventsTried = time.Now()
		err = k.onHost(func() (err error) { k.events, err = conntrack.Listen(); return err })
	}
	if errors.Is(err, conntrack.ErrEventsLost) {
		return nil
	}
	return err
}

// scan reports whether it succeeded.
func (r *Replicator) scan() bool {
	// The cost is taken in CPU time, so that a busy node does not scan less often.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	k, start := &r.kernel, threadTime()
	k.lastScan = time.Now()
	event, filter := ScanStarted{Adopt: !k.adopted}, conntrack.Filter{}
	if k.adopted {
		common := r.Marks.Steer() & r.Marks.Reset() & r.Marks.Keep()
		filter = conntrack.Filter{Mark: common, Mask: common}
	}
	err := k.open()
	if err == nil && r.state.watching() {
		err = k.onHost(func() (err error) { event.IdleTimeout, err = idleTimeout(); return err })
	}
	r.step(event)
	if err == nil && (event.Adopt || r.state.watching()) {
		err = k.conn.Dump(filter, func(e *conntrack.Entry) { r.step(Listed{e}) })
	}
	if err != nil {
		r.fail(err)
		return false
	}
	r.step(ScanEnded{})
	r.settle()
	if k.adopted || k.period == 0 {
		k.period = min(max(scanShare*(threadTime()-start), minScan), maxScan)
	}
	k.adopted = k.conn != nil // which a failure closes
	return k.adopted
}

// idleTimeout is read for each scan, since the agent or an administrator may set it at any time.
func idleTimeout() (time.Duration, error) {
	text, err := os.ReadFile("/proc/sys/net/netfilter/nf_conntrack_tcp_timeout_established")
	if err != nil {
		return 0, err
	}
	seconds, err := strconv.Atoi(strings.TrimSpace(string(text)))
	return time.Duration(seconds) * time.Second, err
}

func threadTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now) // cannot fail for this clock
	return time.Duration(now.Nano())
}
