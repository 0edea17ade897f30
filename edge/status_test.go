package edge

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/edgelb/edgelb/edge/cadence"
	"github.com/edgelb/edgelb/edge/dataplane"
	"github.com/edgelb/edgelb/edge/dataplane/nftables"
)

func TestProbesTellWhatARestartWouldFix(t *testing.T) {
	for name, c := range map[string]struct {
		status                Status
		stepTakes             time.Duration
		alive, healthy, ready bool
	}{
		"all is well":      {alive: true, healthy: true, ready: true},
		"joining":          {status: Status{Joining: true}, alive: true, healthy: true},
		"writes fail":      {status: Status{Err: errors.New("refused")}, alive: true},
		"a slow step":      {stepTakes: dataplane.WriteTimeout, alive: true, healthy: true, ready: true},
		"the loop is hung": {stepTakes: stuckAfter + time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			n := Node{planning: cadence.NewLoop(), failover: cadence.NewLoop(), stack: dataplane.NewStack(dataplane.Config{Backend: &nftables.Backend{}})}
			n.status.Store(&c.status)
			go n.planning.Run(t.Context(), func(context.Context, time.Time, bool) time.Duration { <-t.Context().Done(); return 0 })
			synctest.Wait()
			time.Sleep(c.stepTakes)
			if (n.Alive() == nil) != c.alive || (n.Healthy() == nil) != c.healthy || (n.Ready() == nil) != c.ready {
				t.Errorf("%s: alive: %v; healthy: %v; ready: %v", name, n.Alive(), n.Healthy(), n.Ready())
			}
		})
	}
}
