package bench

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/edgelb/edgelb/test/bench/load"
	"github.com/edgelb/edgelb/test/bench/report"
	"github.com/edgelb/edgelb/test/bench/wire"
	"github.com/edgelb/edgelb/test/lab"
)

// burst is the number of packets that are timed together. It takes a few
// milliseconds, so the machine's speed hardly changes between two lanes' turns.
const burst = 2000

// An outcome is what the fast path counts a packet as.
type outcome string

const (
	uncounted outcome = ""
	forwarded outcome = "forwarded"
	denied    outcome = "denied"
)

// A lane is the packets behind one cell of a table.
type lane struct {
	key report.Key
	crossing
	// floor is the lane whose time is subtracted. A floor has none.
	floor   *lane
	outcome outcome

	frames  [][]byte
	pattern wire.Pattern
	// next is the frame to send next, and sent counts all so far.
	next, sent int
	// times has the nanoseconds for a packet in each of this round's turns.
	times []float64
}

// newLane expects nothing to come out if the crossing has no packets after it.
func newLane(key report.Key, c crossing, floor *lane, counted outcome) *lane {
	l := &lane{key: key, crossing: c, floor: floor, outcome: counted, frames: c.frames()}
	if c.after != nil {
		l.pattern = c.out.Pattern(c.after)
	}
	return l
}

// send returns the nanoseconds for each of the next packets. It fails unless the sink got just what it should.
func (l *lane) send(count int) (float64, error) {
	frames := make([][]byte, count)
	for i := range frames {
		frames[i], l.next = l.frames[l.next], (l.next+1)%len(l.frames)
	}
	if err := l.sink.Expect(l.pattern); err != nil {
		return 0, err
	}
	used, err := l.injector.Send(frames)
	if err != nil {
		return 0, err
	}
	l.sent += count
	var want wire.Tally
	if l.after != nil {
		want = wire.Tally{Dropped: uint64(count), Fitting: uint64(count)}
	}
	got, err := l.sink.Tally()
	if err == nil && got != want {
		err = fmt.Errorf("%s, %s: of %d packets %d came out of %s, %d of them well addressed; want %d",
			l.key.Subject, l.key.Metric, count, got.Dropped, l.Name, got.Fitting, want.Fitting)
	}
	return float64(used) / float64(count), err
}

// takeTurn times a burst, after the packets that bring the lane's code and, if they fit, its flows into the caches.
func (l *lane) takeTurn() error {
	if _, err := l.send(burst / 2); err != nil {
		return err
	}
	each, err := l.send(burst)
	l.times = append(l.times, each)
	return err
}

// cost is the median of what a turn took more than the floor's.
func (l *lane) cost() float64 {
	more := slices.Clone(l.times)
	for i := range more {
		more[i] -= l.floor.times[i]
	}
	return report.Quantile(more, 0.5)
}

func (s *station) counted(t *testing.T, as outcome) float64 {
	t.Helper()
	return s.Metric(t, "edgelb_fast_path_packets_total", fmt.Sprintf("outcome=%q", as))
}

// awaitFastPath waits until the program takes all of a burst. A TCP flow must first be found busy.
func (l *lane) awaitFastPath(t *testing.T) {
	t.Helper()
	lab.Eventually(t, fmt.Sprintf("the fast path has %s all packets of %s, %s", l.outcome, l.key.Subject, l.key.Metric), func() error {
		before := l.counted(t, l.outcome)
		l.next = 0
		_, err := l.send(burst)
		check(t, err)
		if taken := l.counted(t, l.outcome) - before; taken < burst {
			return fmt.Errorf("it counted %.0f of %d", taken, burst)
		}
		return nil
	})
}

// prepare checks the lanes on the path that will be timed.
func prepare(t *testing.T, lanes ...*lane) {
	t.Helper()
	for _, l := range lanes { // All at first, so that the agent looks at their flows together.
		_, err := l.send(max(burst, len(l.frames)))
		check(t, err)
	}
	for _, l := range lanes {
		if l.outcome != uncounted {
			l.awaitFastPath(t)
		}
		if l.after != nil && l.in != l.out { // A packet that ends on the node's own sink cannot be captured.
			check(t, l.verify())
		}
	}
}

// race gives the lanes turns on one core, and records a sample for each in each round.
func (g *rig) race(t *testing.T, lanes []*lane) {
	for range g.rounds {
		g.awaitCalm(t)
		check(t, load.OnCore(g.lab.Router, load.Cores()[0], func() error { return g.runRound(lanes) }))
		for _, l := range lanes {
			if l.floor != nil {
				g.record(t, l.key.Subject, l.key.Size, samples{l.key.Metric: l.cost()})
			}
		}
	}
}

func (g *rig) runRound(lanes []*lane) error {
	for _, l := range lanes {
		l.times = nil
		// No flow may time out, however many share the turns.
		if _, err := l.send(len(l.frames)); err != nil {
			return err
		}
	}
	for range g.turns {
		// No lane always follows the same one.
		for _, i := range rand.Perm(len(lanes)) {
			if err := lanes[i].takeTurn(); err != nil {
				return err
			}
		}
	}
	return nil
}
