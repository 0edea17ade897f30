package e2e

import (
	"slices"
	"testing"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/test/lab"
)

// TestFastPath is the part that `make test` has time for. `make test-fast-path` runs those with longer names.
func TestFastPath(t *testing.T) {
	t.Parallel()
	s := startFastPathScene(t, lab.Options{Nodes: oneEdge, FastPath: lab.FastPathAuto})
	t.Run("open flows take it", s.carriesFlows)
	t.Run("long transfers close cleanly", func(t *testing.T) { s.closesCleanly(t, 1) })
	t.Run("a drop in FORWARD stops new flows", s.obeysForwardDrop)
	t.Run("denied sources", s.dropsDenied)
	t.Run("workers have none", func(t *testing.T) {
		for _, worker := range s.Workers() {
			worker.AwaitFastPathStatus(t, lab.FastPathOff, v1alpha1.FastPathNotAnEdge)
			noProgramsOn(t, worker)
		}
	})
	t.Run("off leaves open flows to the rules", func(t *testing.T) {
		open := s.openEach(t, 1)
		s.awaitFastPath(t, open)
		s.switchTo(t, lab.FastPathOff)
		s.onTheRules(t, open)
		noProgramsOn(t, s.Host("edge1"))
	})
}

func TestFastPathTransports(t *testing.T) {
	t.Parallel()
	for _, path := range []dataPath{
		{"tunnel", lab.Options{}},
		nativePath,
		{"IPv6 only", lab.Options{IPv6Only: true}},
		{"IPv6 only, native", lab.Options{IPv6Only: true, SharedLink: true, AgentArgs: nativePath.options.AgentArgs}},
		iptablesPath,
		{"no replication", lab.Options{AgentArgs: []string{"--replication=false"}}},
	} {
		t.Run(path.name, func(t *testing.T) {
			t.Parallel()
			path.options.FastPath = lab.FastPathTC
			s := startFastPathScene(t, path.options)
			// After XDP the router finishes checksums, so the second turn at tc has them verified.
			s.inEach(t, []lab.FastPath{lab.FastPathTC, lab.FastPathXDP, lab.FastPathTC}, func(t *testing.T) {
				t.Run("open flows take it", s.carriesFlows)
				t.Run("long transfers close cleanly", func(t *testing.T) { s.closesCleanly(t, 2) })
			})
		})
	}
}

func TestFastPathUplinks(t *testing.T) {
	t.Parallel()
	s := startFastPathScene(t, lab.Options{Nodes: oneEdge, SecondUplink: true, FastPath: lab.FastPathTC})
	edge := s.Host("edge1")
	second := edge.Uplinks[1]
	edge.Peer(t, "second", peerAddress(second.Gateway.V4))
	for _, hook := range hooks {
		t.Run(string(hook), func(t *testing.T) {
			s.switchTo(t, hook)
			(&failoverScene{Lab: s.Lab}).awaitStatus(t, edge, "has the program on both uplinks", func(status v1alpha1.EdgeNodeStatus) bool {
				return status.FastPath != nil && slices.Equal(status.FastPath.Devices, []string{"eth0", second.Interface})
			})
			moving := s.openEach(t, 2)
			for _, uplink := range edge.Uplinks {
				t.Run(uplink.Interface, func(t *testing.T) {
					s.steer(t, uplink.Addrs)
					s.awaitFastPath(t, moving)
					s.carriesFlows(t)
					s.closesCleanly(t, 1)
				})
			}
		})
	}
}

// carriesFlows has enough flows for each pod and edge to get some.
func (s *fastPathScene) carriesFlows(t *testing.T) {
	open := s.openEach(t, 4)
	s.awaitFastPath(t, open)
	for _, f := range open {
		if f.protocol != lab.UDP {
			continue
		}
		for _, size := range []int{5, 6, 7, 64, 513, 1200, 1333} {
			if err := f.echo(size); err != nil {
				t.Fatalf("%d bytes over %s: %v", size, f, err)
			}
		}
	}
}
