package e2e

import (
	"errors"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/test/lab"
)

const (
	// rebootLoss is the longest that a router may send to an edge that has shut down.
	rebootLoss = 5 * time.Second
	// quickRestart leaves the next agent a second to start, of the four that a restart may take.
	quickRestart = 3 * time.Second
)

// rebootScene has BFD and graceful restart, and a service in each mode.
type rebootScene struct{ *failoverScene }

// TestReboots gives agents SIGTERM, which is all that they see of a restart or of a reboot.
func TestReboots(t *testing.T) {
	t.Parallel()
	for _, kind := range []lab.RouterKind{lab.BIRD, lab.FRR} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			s := rebootScene{&failoverScene{Lab: lab.Start(t, lab.Options{Router: kind, Nodes: []string{"edge1", "edge2", "worker1"}, NoPeers: true})}}
			s.PeerWithBFD(t)
			s.Pods(t, "web", lab.Placement{"worker1": 2}, lab.DualStack)
			for name, mode := range map[string]string{"dnat": "DNAT", "direct": "Direct", "masquerade": "Masquerade"} {
				s.services = append(s.services, &failoverService{Addrs: s.Expose(t, name, "backends: [{service: web}]", "mode: "+mode), name: name})
			}
			s.Expose(t, "brief", "backends: [{service: web}]")
			t.Run("a quick restart breaks nothing", s.quickRestart)
			t.Run("a restart may wait long for flows", s.slowCopy)
			t.Run("a reboot loses five seconds at most", s.reboot)
			t.Run("edges that stop together keep their routes", s.stopTogether)
		})
	}
}

// awaitCover waits until each edge has BFD up, and could leave its routes to the other.
func (s rebootScene) awaitCover(t *testing.T) {
	s.awaitRoutes(t, s.Edges()...)
	for _, edge := range s.Edges() {
		edge.AwaitBFD(t, "gateway-32")
		edge.AwaitBFD(t, "gateway-128")
		s.awaitStatus(t, edge, "reports its routes", func(status v1alpha1.EdgeNodeStatus) bool {
			return len(status.Announced) == 2 && len(status.Unreachable) == 0
		})
		lab.Eventually(t, edge.Name+" knows that the other agent runs", func() error {
			if edge.Metric(t, "edgelb_replication_peers") != 1 {
				return errors.New("it has no replication session")
			}
			return nil
		})
	}
}

func (s rebootScene) routesVia(t *testing.T, edges ...*lab.Host) (err error) {
	for _, service := range s.services {
		for _, addr := range service.All() {
			err = errors.Join(err, s.Router.RoutesVia(t, addr, edges...))
		}
	}
	return err
}

func (s rebootScene) quickRestart(t *testing.T) {
	s.awaitCover(t)
	s.restart(t, quickRestart, func() {})
}

// slowCopy has the next agent wait 4 s for a worker's pins, which takes it past the restart time.
func (s rebootScene) slowCopy(t *testing.T) {
	s.awaitCover(t)
	brief := s.Addresses(t, "brief")
	worker := s.Host("worker1")
	worker.Agent.Stop(t)
	defer worker.Agent.Start(t)
	s.restart(t, time.Second, func() { s.Delete(t, "EdgeService", "brief") })
	s.Router.AwaitRoute(t, brief.V4) // End-of-RIB has swept the stale route.
}

// restart starts an edge's agent again after a gap, and expects no route to move and no connection to break.
func (s rebootScene) restart(t *testing.T, gap time.Duration, meanwhile func()) {
	var load lab.Load
	for _, service := range s.services {
		load = append(load, s.Client.HoldMix(t, service.Addrs, 80, lab.Mix{lab.Talk: 20})...)
	}
	edge := s.Host("edge1")
	stay := func() error { return s.routesVia(t, s.Edges()...) }
	edge.Agent.Stop(t)
	meanwhile()
	lab.Consistently(t, gap, "the routes stay while the agent is away", stay)
	edge.Agent.Start(t)
	lab.Consistently(t, rebootLoss-gap+time.Second, "the next agent keeps the routes", stay)
	load.NoneBroken(t)
}

func (s rebootScene) reboot(t *testing.T) {
	s.awaitCover(t)
	edge, other := s.Host("edge1"), s.Host("edge2")
	edge.Agent.Stop(t)
	edge.Cut(t)
	silent := time.Now()
	for s.routesVia(t, other) != nil && time.Since(silent) < 2*rebootLoss {
		time.Sleep(10 * time.Millisecond)
	}
	if lost := time.Since(silent); lost > rebootLoss {
		t.Errorf("the router still sent to the edge %v after it fell silent", lost)
	} else {
		t.Logf("the router sent to the silent edge for %v", lost)
	}
	for _, service := range s.services {
		s.Client.Get(service.Port(80), 20).AllAnswered(t)
	}

	other.Agent.Stop(t)
	lab.Consistently(t, rebootLoss+time.Second, "the last edge keeps its routes", func() error { return s.routesVia(t, other) })
	edge.RunCleanup(t, "--only-fast-path") // Neither programs nor pins outlast a reboot.
	edge.RemountBPF(t)
	edge.Restore(t)
	edge.Agent.Start(t)
	other.Agent.Start(t)
}

func (s rebootScene) stopTogether(t *testing.T) {
	s.awaitCover(t)
	for _, edge := range s.Edges() {
		edge.Agent.Signal(syscall.SIGTERM)
	}
	lab.Consistently(t, rebootLoss+2*time.Second, "the services answer", func() (err error) {
		for _, service := range s.services {
			err = errors.Join(err, s.Client.Get(service.Port(80), 1).Err())
		}
		return err
	})
	if slices.ContainsFunc(s.Edges(), func(edge *lab.Host) bool { return edge.Agent.Running() }) {
		t.Error("an agent has not exited")
	}
}
