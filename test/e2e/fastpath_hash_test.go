package e2e

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/edgelb/edgelb/test/lab"
)

// TestFastPathHash has no pins, and edges whose kernels hash differently, as those before Linux 6.11 do.
func TestFastPathHash(t *testing.T) {
	t.Parallel()
	l := lab.Start(t, lab.Options{
		Nodes: []string{"edge1", "edge2", "worker1", "worker2", "worker3"}, FastPath: lab.FastPathTC,
		AgentArgs: []string{"--pin-flows=false", "--replication=false"}, NoAgents: true,
	})
	for i, edge := range l.Edges() {
		edge.Sysctl(t, fmt.Sprint("net.ipv4.fib_multipath_hash_seed=", 1+i))
		edge.Agent.Args = append(edge.Agent.Args, "--sysctl-root="+sysctlsWithoutHashSeed(t, edge))
	}
	for _, node := range l.Nodes() {
		node.Agent.Start(t)
	}
	s := &fastPathScene{Lab: l}
	placement := lab.Placement{"worker1": 1, "worker2": 1, "worker3": 2}
	s.direct = s.addService(t, "web", "Direct", placement)
	edge1, edge2, leaving := s.Host("edge1"), s.Host("edge2"), s.Host("worker1")

	// compare returns how many flows the edges send to different nodes, and how many change nodes for no reason when one leaves.
	compare := func(t *testing.T, addr netip.Addr) (disputed, displaced int) {
		s.direct.pods.Scale(t, placement)
		before, other := s.choices(t, edge1, addr), s.choices(t, edge2, addr)
		s.direct.pods.Scale(t, lab.Placement{"worker2": 1, "worker3": 2})
		after := s.choices(t, edge1, addr)
		for i, node := range before {
			if other[i] != node {
				disputed++
			}
			if after[i] != node && node != leaving {
				displaced++
			}
		}
		return disputed, displaced
	}
	for _, hook := range hooks {
		t.Run(string(hook), func(t *testing.T) {
			edge1.SwitchFastPath(t, hook)
			for _, addr := range s.direct.All() {
				if disputed, displaced := compare(t, addr); disputed > 0 || displaced > 0 {
					t.Errorf("of %d flows to %s the edges disagree on %d, and %d left a node that stayed", hashedFlows, addr, disputed, displaced)
				}
			}
		})
	}
	t.Run("the kernel's hash does neither", func(t *testing.T) {
		s.switchTo(t, lab.FastPathOff)
		for _, addr := range s.direct.All() {
			if disputed, displaced := compare(t, addr); disputed == 0 || displaced == 0 {
				t.Errorf("of %d flows to %s the edges disagree on %d, and %d left a node that stayed", hashedFlows, addr, disputed, displaced)
			}
		}
	})
}

// TestFastPathJoin has no replication, so a connection that moves lives only if the new edge chooses as the old one did.
func TestFastPathJoin(t *testing.T) {
	t.Parallel()
	l := lab.Start(t, lab.Options{Nodes: []string{"edge1", "worker1", "worker2"}, FastPath: lab.FastPathTC, AgentArgs: []string{"--replication=false"}})
	_, addrs := exposePods(t, l, "web", oneOnEachWorker, "mode: Direct")
	load := l.Client.HoldMix(t, addrs, 80, lab.Mix{lab.Talk: 200})
	edge2 := l.AddNode(t, "edge2")
	for _, addr := range addrs.All() {
		l.Router.AwaitRoute(t, addr, l.Edges()...)
	}
	load.NoneBroken(t)
	edge2.AwaitFastPath(t, lab.FastPathTC)
}

const hashedFlows = 300

// choices returns the node that an edge picks for each of the same source ports. The pods must get even shares.
func (s *fastPathScene) choices(t *testing.T, edge *lab.Host, addr netip.Addr) (nodes []*lab.Host) {
	pods, nodeOf := s.direct.pods.Pods(), map[string]*lab.Host{}
	for _, pod := range pods {
		nodeOf[pod.Name] = pod.Node
	}
	if !t.Run(fmt.Sprintf("%d pods through %s", len(pods), edge), func(t *testing.T) {
		s.steer(t, edge.Addrs)
		s.Client.AwaitPods(t, lab.At(addr, 80), pods...)
		var replies lab.Replies
		for port := range uint16(hashedFlows) {
			reply := s.Client.Send(lab.Requests{To: lab.At(addr, 80), FromPort: firstFlowPort + port})
			reply.AllAnswered(t)
			replies, nodes = append(replies, reply...), append(nodes, nodeOf[reply[0].Pod])
		}
		replies.EvenAcross(t, len(pods))
	}) {
		t.FailNow()
	}
	return nodes
}
