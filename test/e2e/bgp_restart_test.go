package e2e

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/edgelb/edgelb/test/lab"
)

const (
	gracefulRestart = "gracefulRestart: {restartTimeSeconds: 600}"
	// With these timers, whatever happens within lab.Patience is not the hold timer's doing.
	longHoldTime = "holdTimeSeconds: 180"
	// testBFD allows for a busy machine. The benchmark measures the usual 3 x 300 ms.
	testBFD          = "bfd: {intervalMilliseconds: 300, multiplier: 5}"
	testBFDDetection = 5 * 300 * time.Millisecond
)

func TestBGPRestarts(t *testing.T) {
	t.Parallel()
	runBGPCases(t, []bgpCase{
		{"graceful restart keeps routes and a drain withdraws them", (*bgpScene).gracefulRestart},
		{"graceful restart with unhelpful routers", (*bgpScene).unhelpfulRouters},
		{"a silent edge leaves despite graceful restart", (*bgpScene).silentEdge},
		{"a killed agent under BFD", (*bgpScene).killedAgent},
	}, []bgpCase{
		{"a cold edge announces only what it forwards", (*bgpScene).coldStart},
	})
}

func (s *bgpScene) gracefulRestart(t *testing.T) {
	other, uplink := s.Host("edge2"), s.edge.Uplinks[2]
	s.expect(t, lab.Neighbour{Address: s.edge.V4, BothFamilies: true}, lab.Neighbour{Address: other.V4, BothFamilies: true})
	s.configure(t, s.Router2, lab.RouterASN, lab.Neighbour{Address: uplink.V4, BothFamilies: true})
	s.edge.Peer(t, "first", peerAddress(s.edge.Gateway.V4), gracefulRestart, testBFD)
	s.edge.Peer(t, "second", peerAddress(uplink.Gateway.V4), gracefulRestart)
	s.ApplyEdgeService(t, "brief", "backends: [{service: web}]")
	brief := s.Addresses(t, "brief")
	s.edge.AwaitBFD(t, "first")

	routers := []*lab.Router{s.Router, s.Router2}
	var gaps []func() int64
	for _, router := range routers {
		for _, address := range s.web.All() {
			router.AwaitRoute(t, address, s.edge)
			router.AwaitRoute(t, brief.Like(address), s.edge)
			gaps = append(gaps, router.CountDeletions(t, address).Load)
		}
	}
	noGap := func() error {
		for _, count := range gaps {
			if count() > 0 {
				return errors.New("a router deleted its route")
			}
		}
		return s.Client.Get(s.web.Port(80), 1).Err()
	}

	s.edge.Agent.Stop(t)
	s.Delete(t, "EdgeService", "brief")
	lab.Consistently(t, testBFDDetection+500*time.Millisecond, "the routes stay while the agent is away", noGap)
	s.edge.Agent.Start(t)
	for _, router := range routers {
		for _, address := range brief.All() {
			router.AwaitRoute(t, address) // End-of-RIB has swept the stale route.
		}
	}
	s.edge.AwaitBFD(t, "first")
	if err := noGap(); err != nil {
		t.Errorf("when the agent came back: %v", err)
	}

	connections := s.Router.Connections(t)
	s.edge.Peer(t, "first", peerAddress(s.edge.Gateway.V4), gracefulRestart, testBFD, longHoldTime)
	lab.Eventually(t, "a new hold time brings a new session", func() error {
		if now := s.Router.Connections(t); slices.Equal(now, connections) || len(s.Router.Established(t)) == 0 {
			return fmt.Errorf("the connections are %v", now)
		}
		return nil
	})
	if err := noGap(); err != nil {
		t.Errorf("when the hold time changed: %v", err)
	}

	other.Peer(t, "other", peerAddress(other.Gateway.V4))
	s.Router.AwaitRoute(t, s.web.V4, s.edge, other)
	node := &corev1.Node{}
	s.Update(t, "edge1", node, func() { node.Spec.Unschedulable = true })
	defer s.Update(t, "edge1", node, func() { node.Spec.Unschedulable = false })
	for _, address := range s.web.All() {
		s.Router.AwaitRoute(t, address, other)
		s.Router2.AwaitRoute(t, address)
	}
}

// unhelpfulRouters has one router without graceful restart, one with a single family and a dead one.
func (s *bgpScene) unhelpfulRouters(t *testing.T) {
	uplink := s.edge.Uplinks[2]
	s.expect(t, lab.Neighbour{Address: s.edge.V4, BothFamilies: true, NoGracefulRestart: true})
	s.configure(t, s.Router2, lab.RouterASN, lab.Neighbour{Address: uplink.V4})
	s.edge.Peer(t, "without", peerAddress(s.edge.Gateway.V4), gracefulRestart)
	s.edge.Peer(t, "one-family", peerAddress(uplink.Gateway.V4), gracefulRestart)
	s.edge.Peer(t, "dead", peerAddress(uplink.Gateway.V4.Next()), gracefulRestart)
	s.serves(t, s.web.All()...)
	s.Router2.AwaitRoute(t, s.web.V4, s.edge)

	s.edge.Agent.Stop(t)
	s.Router.AwaitRoute(t, s.web.V4)
	s.ApplyEdgeService(t, "late", "backends: [{service: web}]")
	defer s.Delete(t, "EdgeService", "late")
	late := s.Addresses(t, "late")
	s.edge.Agent.Start(t)
	s.edge.AwaitAgent(t)
	lab.Within(t, 10*time.Second, "the routes arrive", func() error {
		return errors.Join(s.Router.RoutesVia(t, late.V4, s.edge), s.Router.RoutesVia(t, late.V6, s.edge), s.Router2.RoutesVia(t, late.V4, s.edge))
	})
}

// silentEdge has BFD on IPv4 and IPv6 towards the first router. The second, without it, is the control.
func (s *bgpScene) silentEdge(t *testing.T) {
	uplink := s.edge.Uplinks[2]
	s.expect(t, lab.Neighbour{Address: s.edge.V4}, lab.Neighbour{Address: s.edge.V6})
	s.configure(t, s.Router2, lab.RouterASN, lab.Neighbour{Address: uplink.V4}, lab.Neighbour{Address: uplink.V6})
	s.edge.Peer(t, "four", peerAddress(s.edge.Gateway.V4), gracefulRestart, longHoldTime, testBFD)
	s.edge.Peer(t, "six", peerAddress(s.edge.Gateway.V6), gracefulRestart, longHoldTime, testBFD)
	s.edge.Peer(t, "control", peerAddress(uplink.Gateway.V4), gracefulRestart, longHoldTime)
	s.edge.Peer(t, "short-hold", peerAddress(uplink.Gateway.V6), gracefulRestart, "holdTimeSeconds: 3")
	s.edge.AwaitBFD(t, "four")
	s.edge.AwaitBFD(t, "six")
	for _, address := range s.web.All() {
		s.serves(t, address)
		s.Router2.AwaitRoute(t, address, s.edge)
	}

	s.edge.Cut(t)
	defer s.edge.Restore(t)
	s.Router.AwaitRoute(t, s.web.V4)
	s.Router.AwaitRoute(t, s.web.V6)
	s.Router2.AwaitRoute(t, s.web.V6)
	if err := s.Router2.RoutesVia(t, s.web.V4, s.edge); err != nil {
		t.Errorf("the router without BFD noticed too: %v", err)
	}
	if open := s.edge.Run(t, "ss", "-Htn", "state", "established", "dst", s.edge.Gateway.V4.String()+":179"); open != "" {
		t.Errorf("the edge still holds the session that BFD declared dead: %s", open)
	}
	s.edge.Restore(t)
	for _, address := range s.web.All() {
		s.Router.AwaitRoute(t, address, s.edge)
	}
}

// killedAgent holds the routers to what docs/routers.md says of them.
func (s *bgpScene) killedAgent(t *testing.T) {
	s.expect(t, lab.Neighbour{Address: s.edge.V4})
	s.edge.Peer(t, "rack", peerAddress(s.edge.Gateway.V4), gracefulRestart, longHoldTime, testBFD)
	s.edge.AwaitBFD(t, "rack")
	s.serves(t, s.web.V4)
	s.edge.Agent.Kill(t)
	if s.kind == lab.BIRD {
		s.Router.AwaitRoute(t, s.web.V4)
	} else {
		lab.Consistently(t, testBFDDetection+500*time.Millisecond, "FRR keeps the route", func() error {
			return s.Router.RoutesVia(t, s.web.V4, s.edge)
		})
	}
	s.edge.Agent.Start(t)
	s.edge.AwaitAgent(t)
	s.serves(t, s.web.V4)
}

func (s *bgpScene) coldStart(t *testing.T) {
	s.expect(t, lab.Neighbour{Address: s.edge.V4})
	s.edge.Agent.Stop(t)
	s.edge.RunCleanup(t)
	s.edge.Peer(t, "rack", peerAddress(s.edge.Gateway.V4), gracefulRestart)

	// Writes fail, then hang, then work. Each one leaves a file that says how it was treated.
	mode := s.WriteFile(t, "nft-mode", "fail")
	s.edge.Agent.Wrap(t, "nft", fmt.Sprintf(`case " $* " in *" --check "*|*" -c "*) ;; *" -f "*)
		touch "%[1]s.$(cat %[1]s)"
		[ "$(cat %[1]s)" = fail ] && { echo "Error: No buffer space available" >&2; exit 1; }
		while [ "$(cat %[1]s)" != work ]; do sleep 0.05; done;;
	esac
	exec "$REAL" "$@"`, mode))
	s.edge.Agent.Start(t)
	for _, treatment := range []string{"fail", "hang"} {
		s.WriteFile(t, "nft-mode", treatment)
		lab.Eventually(t, "the agent tries a write that will "+treatment, func() error {
			_, err := os.Stat(mode + "." + treatment)
			return err
		})
		lab.Consistently(t, time.Second, "nothing is announced", func() error { return s.Router.RoutesVia(t, s.web.V4) })
	}
	s.WriteFile(t, "nft-mode", "work")
	s.serves(t, s.web.V4)
}
