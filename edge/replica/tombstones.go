package replica

import (
	"time"

	"github.com/edgelb/edgelb/edge/conntrack"
)

const (
	maxTombstones = 1 << 16
	tombstoneLife = 30 * time.Second
	maxLoggedEnds = 1 << 15
	endLogLife    = 10 * time.Second
)

// tombstones remember ended connections. An edge that was away when one ended
// still holds its entry, and would bring it back with its full copy.
// The two generations bound them at no cost for each flow.
type tombstones struct {
	recent, older map[conntrack.Tuple]birth
	since         time.Time
}

func (t *tombstones) add(key conntrack.Tuple, born birth) {
	if len(t.recent) >= maxTombstones {
		t.rotate()
	}
	if t.recent == nil {
		t.recent = map[conntrack.Tuple]birth{}
	}
	t.recent[key] = max(born, t.bornOf(key))
}

// bornOf returns the birth of the last connection that ended on a tuple, or -1.
func (t *tombstones) bornOf(key conntrack.Tuple) birth {
	if born, ok := t.recent[key]; ok {
		return born
	}
	if born, ok := t.older[key]; ok {
		return born
	}
	return -1
}

func (t *tombstones) forget(key conntrack.Tuple) {
	delete(t.recent, key)
	delete(t.older, key)
}

// expire lets time pass only while no edge is away.
func (t *tombstones) expire(allConnected bool) {
	if !allConnected {
		t.since = time.Now()
	} else if time.Since(t.since) > tombstoneLife {
		t.rotate()
	}
}

func (t *tombstones) rotate() { t.older, t.recent, t.since = t.recent, nil, time.Now() }

// endLog holds the ends that were told last, oldest first. A full copy repeats
// them, because those told while a session was being replaced reached no one.
type endLog []loggedEnd

type loggedEnd struct {
	flow
	told instant
}

func (l *endLog) add(f flow, now instant) {
	*l = append(*l, loggedEnd{f, now})
	l.trim(now)
}

func (l *endLog) trim(now instant) {
	for len(*l) > maxLoggedEnds || len(*l) > 0 && now-(*l)[0].told > endLogLife {
		*l = (*l)[1:]
	}
	if len(*l) == 0 {
		*l = nil
	}
}
