package edge

import (
	"errors"
	"testing"
	"time"
)

func TestProbesTellWhatARestartWouldMend(t *testing.T) {
	for name, c := range map[string]struct {
		status                Status
		sinceBeat             time.Duration
		alive, healthy, ready bool
	}{
		"all is well":      {alive: true, healthy: true, ready: true},
		"joining":          {status: Status{Joining: true}, alive: true, healthy: true},
		"writes fail":      {status: Status{Err: errors.New("refused")}, alive: true},
		"a slow write":     {sinceBeat: writeTimeout, alive: true, healthy: true, ready: true},
		"the loop is hung": {sinceBeat: stuckAfter + time.Second},
	} {
		var n Node
		n.status.Store(&c.status)
		n.lastBeat.Store(new(time.Now().Add(-c.sinceBeat)))
		if (n.Alive() == nil) != c.alive || (n.Healthy() == nil) != c.healthy || (n.Ready() == nil) != c.ready {
			t.Errorf("%s: alive: %v; healthy: %v; ready: %v", name, n.Alive(), n.Healthy(), n.Ready())
		}
	}
}
