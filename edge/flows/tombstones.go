package flows

import (
	"time"

	"github.com/edgelb/edgelb/edge/flows/conntrack"
)

const (
	maxTombstones = 1 << 16
	tombstoneLife = 30 * time.Second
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
