package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/test/lab"
)

// An edge announces what it can forward, whatever its writes and the other agents do.
func TestWhatEdgesAnnounce(t *testing.T) {
	t.Parallel()
	l := lab.Start(t, lab.Options{Nodes: []string{"edge1", "edge2", "worker1"}, NoPeers: true, NoAgents: true, AgentArgs: []string{"--drain-delay=200ms"}})
	s := announcingScene{failoverScene: &failoverScene{Lab: l, owner: t}, edge1: l.Host("edge1"), edge2: l.Host("edge2"), nftModes: map[*lab.Host]string{}}
	for _, node := range l.Nodes() {
		s.nftModes[node] = l.WriteFile(t, node.Name+"-nft", "work")
		node.Agent.Wrap(t, "nft", fmt.Sprintf(`while [ "$(cat %[1]s)" = hang ]; do touch %[1]s.hung; sleep 0.05; done
			[ "$(cat %[1]s)" = fail ] && { echo "Error: No buffer space available" >&2; exit 1; }
			exec "$REAL" "$@"`, s.nftModes[node]))
		node.Agent.Start(t)
	}
	for _, edge := range l.Edges() {
		edge.Peer(t, edge.Name, peerAddress(edge.Gateway.V4), testBFD)
	}
	s.clusterIP = l.Pods(t, "web", lab.Placement{"worker1": 1}).ClusterIP().V4
	s.web = l.Expose(t, "web").V4

	run := func(name string, test func(*testing.T)) {
		s.awaitDrain(t, s.edge1, "")
		s.awaitDrain(t, s.edge2, "")
		l.Router.AwaitRoute(t, s.web, s.edge1, s.edge2)
		t.Run(name, test)
	}
	run("a failed repair keeps working rules announced", s.failedRepair)
	run("rules that are lost while writes fail", s.lostRules)
	run("a new range waits for its rules", s.newRange)
	run("a worker that becomes an edge while writes fail", s.promotion)
	run("failover while writes hang", s.hangingWrites)
	run("the last edge of a range", s.lastEdgeOfARange)
	run("a drain beside a stopped agent", s.stoppedAgent)
}

type announcingScene struct {
	*failoverScene
	edge1, edge2   *lab.Host
	web, clusterIP netip.Addr
	// nftModes are files that make a node's nft work, fail or hang.
	nftModes map[*lab.Host]string
}

func (s announcingScene) setNFT(t *testing.T, node *lab.Host, mode string) {
	t.Helper()
	s.WriteFile(t, node.Name+"-nft", mode)
}

// spoilWrites adds a harmless rule to one of edgelb's chains, which the agent needs nft to write again.
func (s announcingScene) spoilWrites(t *testing.T, node *lab.Host, mode string) {
	t.Helper()
	s.setNFT(t, node, mode)
	t.Cleanup(func() {
		s.setNFT(t, node, "work")
		node.AwaitAgent(t)
	})
	node.NFT(t, "add rule ip edgelb filter_output counter")
	if mode == "fail" {
		s.AwaitCondition(t, "EdgeNode", node.Name, "Ready", metav1.ConditionFalse, "No buffer space")
		return
	}
	lab.Eventually(t, node.Name+"'s write hangs", func() error { return os.Remove(s.nftModes[node] + ".hung") })
}

func (s announcingScene) keepsServing(t *testing.T, edges ...*lab.Host) {
	t.Helper()
	lab.Consistently(t, time.Second, "the service is served", func() error {
		return errors.Join(s.Router.RoutesVia(t, s.web, edges...), s.Client.Get(lab.At(s.web, 80), 8).Err())
	})
}

// announceServiceRanges lasts until the test ends, and the ranges must then be routed by way of the others.
func (s announcingScene) announceServiceRanges(t *testing.T, edge *lab.Host, others ...*lab.Host) {
	t.Helper()
	var peer v1alpha1.EdgePeer
	s.Update(t, edge.Name, &peer, func() { peer.Spec.ServiceRanges = &v1alpha1.ServiceRanges{} })
	t.Cleanup(func() {
		s.Update(t, edge.Name, &peer, func() { peer.Spec.ServiceRanges = nil })
		s.Router.AwaitRoute(t, s.clusterIP, others...)
	})
}

func (s announcingScene) drain(t *testing.T, edge *lab.Host) {
	t.Helper()
	s.setDrain(t, edge, true)
	t.Cleanup(func() { s.setDrain(t, edge, false) })
}

func (s announcingScene) failedRepair(t *testing.T) {
	s.spoilWrites(t, s.edge1, "fail")
	s.edge1.IP(t, "link set eth0 txqueuelen 999")
	s.keepsServing(t, s.edge1, s.edge2)
}

func (s announcingScene) lostRules(t *testing.T) {
	s.setNFT(t, s.edge1, "fail")
	defer s.setNFT(t, s.edge1, "work")
	s.ApplyEdgeService(t, "limited", "backends: [{service: web}]", "limits: {connectionsPerSource: 9}")
	defer s.Delete(t, "EdgeService", "limited")
	s.AwaitCondition(t, "EdgeNode", s.edge1.Name, "Ready", metav1.ConditionFalse, "No buffer space")
	s.keepsServing(t, s.edge1, s.edge2)

	s.edge1.NFT(t, "flush table ip edgelb")
	s.Router.AwaitRoute(t, s.web, s.edge2)
	s.Client.Get(lab.At(s.web, 80), 20).AllAnswered(t)
	if count := s.edge1.Metric(t, "edgelb_prefixes_withheld", `reason="Broken"`); count == 0 {
		t.Error("the metrics do not say why")
	}
}

func (s announcingScene) newRange(t *testing.T) {
	s.setNFT(t, s.edge1, "fail")
	defer s.setNFT(t, s.edge1, "work")
	s.ApplyEdgeService(t, "limited", "backends: [{service: web}]", "limits: {connectionsPerSource: 9}")
	defer s.Delete(t, "EdgeService", "limited")
	s.AwaitCondition(t, "EdgeNode", s.edge1.Name, "Ready", metav1.ConditionFalse, "No buffer space")

	s.announceServiceRanges(t, s.edge1)
	lab.Consistently(t, time.Second, "the range waits", func() error { return s.Router.RoutesVia(t, s.clusterIP) })
	s.setNFT(t, s.edge1, "work")
	s.Router.AwaitRoute(t, s.clusterIP, s.edge1)
	s.Client.Get(lab.At(s.clusterIP, 80), 8).AllAnswered(t)
}

func (s announcingScene) promotion(t *testing.T) {
	label := func(node *corev1.Node) { node.Labels[v1alpha1.LabelEdge] = "true" }
	s.editNode(t, s.edge2, func(node *corev1.Node) { delete(node.Labels, v1alpha1.LabelEdge) })
	defer s.editNode(t, s.edge2, label)
	s.Router.AwaitRoute(t, s.web, s.edge1)
	s.awaitStatus(t, s.edge2, "is a worker", func(status v1alpha1.EdgeNodeStatus) bool { return status.Loaded == nil })
	held := s.Client.Hold(t, lab.At(s.web, 80), 20)

	s.spoilWrites(t, s.edge2, "fail")
	s.editNode(t, s.edge2, label)
	s.AwaitCondition(t, "EdgeNode", s.edge2.Name, "Replicating", metav1.ConditionFalse, "")
	lab.Consistently(t, time.Second, "it waits for the flows", func() error {
		condition, err := s.Condition("EdgeNode", s.edge2.Name, "Replicating")
		if err == nil && condition.Reason != "Joining" {
			err = fmt.Errorf("it says %s", condition.Reason)
		}
		return err
	})
	s.setNFT(t, s.edge2, "work")
	s.Router.AwaitRoute(t, s.web, s.edge1, s.edge2)
	held.NoneBroken(t)
}

func (s announcingScene) hangingWrites(t *testing.T) {
	// An address of its own has no entries from other cases.
	address := s.Expose(t, "held", "backends: [{service: web}]").V4
	s.Router.AwaitRoute(t, address, s.edge1, s.edge2)
	// The pod speaks first, so a reply must find the edge that is left.
	held := s.Client.Hold(t, lab.At(address, 80), 20, lab.Push)
	lab.Eventually(t, "edge1 has the flows", func() error {
		if count := strings.Count(strings.Join(s.edge1.Conntrack(t, address), "\n"), "ESTABLISHED"); count < 20 {
			return fmt.Errorf("it has %d", count)
		}
		return nil
	})
	s.spoilWrites(t, s.Host("worker1"), "hang")
	s.edge2.Cut(t)
	defer s.edge2.Restore(t)
	s.Router.AwaitRoute(t, s.web, s.edge1)
	held.NoneBroken(t)
	s.edge2.Restore(t)
	s.Router.AwaitRoute(t, s.web, s.edge1, s.edge2)

	s.spoilWrites(t, s.edge1, "hang")
	s.drain(t, s.edge1)
	s.Router.AwaitRoute(t, s.web, s.edge2)
}

func (s announcingScene) lastEdgeOfARange(t *testing.T) {
	s.announceServiceRanges(t, s.edge2)
	s.Router.AwaitRoute(t, s.clusterIP, s.edge2)
	s.drain(t, s.edge2)
	s.awaitDrain(t, s.edge2, v1alpha1.DrainBlocked)
	s.Router.AwaitRoute(t, s.web, s.edge1)
	s.Client.Get(lab.At(s.clusterIP, 80), 8).AllAnswered(t)

	s.announceServiceRanges(t, s.edge1, s.edge2) // which, though drained, takes the range back
	s.awaitDrain(t, s.edge2, v1alpha1.DrainDrained)
	s.Router.AwaitRoute(t, s.clusterIP, s.edge1)
}

func (s announcingScene) stoppedAgent(t *testing.T) {
	s.edge1.Agent.Stop(t)
	s.drain(t, s.edge2)
	s.awaitDrain(t, s.edge2, v1alpha1.DrainBlocked)
	s.keepsServing(t, s.edge2)
	s.edge1.Agent.Start(t)
	s.awaitDrain(t, s.edge2, v1alpha1.DrainDrained)

	// Without replication there is no session to tell by.
	for _, edge := range s.Edges() {
		args := edge.Agent.Args
		edge.Agent.Args = slices.Concat(args, []string{"--replication=false"})
		edge.Agent.Restart(t)
		edge.AwaitAgent(t)
		t.Cleanup(func() { edge.Agent.Args = args; edge.Agent.Restart(t) })
	}
	s.Router.AwaitRoute(t, s.web, s.edge1)
	s.edge1.Agent.Stop(t)
	s.awaitDrain(t, s.edge2, v1alpha1.DrainBlocked)
	s.Router.AwaitRoute(t, s.web, s.edge2)
}
