package e2e

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/test/lab"
)

// thousandToEach is opened to each address.
var thousandToEach = lab.Mix{lab.Idle: 970, lab.Talk: 14, lab.Push: 6, lab.Datagrams: 10}

func runLayer2Steps(t *testing.T, steps ...layer2Step) {
	for _, step := range steps {
		if !t.Run(step.name, step.run) {
			return // each builds on the last
		}
	}
}

type layer2Step struct {
	name string
	run  func(*testing.T)
}

// TestLayer2Failover has only two edges until one joins.
func TestLayer2Failover(t *testing.T) {
	t.Parallel()
	s := startLayer2Scene(t, lab.Options{})
	s.ApplyFlatPool(t)
	s.expose(t, lab.Placement{"worker1": 2, "worker2": 1}, "DNAT", "Direct", "Masquerade")
	edge1, edge2 := s.Host("edge1"), s.Host("edge2")
	movable, masqueraded := s.addresses("DNAT", "Direct"), s.addresses("Masquerade")
	home := s.answerers(t, movable)
	s.hold(t, thousandToEach, s.services[:2]...)

	// staysPut checks that a change moves no Masquerade address, by connections that a move would break.
	staysPut := func(t *testing.T, change func()) {
		before, held := s.answerers(t, masqueraded), s.Client.HoldMix(t, s.services[2].Addrs, 80, lab.Mix{lab.Talk: 10})
		change()
		held.NoneBroken(t)
		s.awaitAnswerers(t, before)
	}
	heal := func(t *testing.T, undo func(lab.T)) {
		staysPut(t, func() {
			s.losesNothing(t, func() {
				undo(t)
				s.awaitAnswerers(t, home)
			})
		})
	}
	runLayer2Steps(t,
		layer2Step{"an edge goes silent", func(t *testing.T) {
			s.failOver(t, edge1, func() { edge1.Cut(t) })
			s.load.NoneBroken(t)
			s.awaitAnswerers(t, allOn(edge2, s.addresses()))
		}},
		layer2Step{"it takes its share back only with the flows that began meanwhile", func(t *testing.T) {
			for _, addr := range movable {
				s.load = append(s.load, s.Client.Hold(s.owner, lab.At(addr, 80), 10))
			}
			heal(t, edge1.Restore)
		}},
		layer2Step{"the other goes silent while the API server is away", func(t *testing.T) {
			s.StopAPIServer(t)
			uncopied := s.Client.HoldMix(t, s.services[2].Addrs, 80, lab.Mix{lab.Talk: 10})
			s.failOver(t, edge2, func() { edge2.Cut(t) })
			s.load.NoneBroken(t)
			if replies := uncopied.Check(time.Second); len(replies.Failed()) != len(replies) {
				t.Errorf("Masquerade flows have no copy, yet some reached %v: the addresses cannot have moved", replies.ByPod())
			}
			s.answerers(t, s.addresses(), edge1)
			s.StartAPIServer(t)
			heal(t, edge2.Restore)
		}},
		layer2Step{"an edge whose agent is down keeps its addresses", func(t *testing.T) {
			staysPut(t, func() {
				s.losesNothing(t, func() {
					edge1.Agent.Kill(t)
					edge2.Agent.Restart(t) // which has then never heard edge1
					edge2.AwaitAgent(t)
					lab.Consistently(t, 2*time.Second, "nothing moves", func() error {
						if now := s.answerers(t, movable); !maps.Equal(now, home) {
							return fmt.Errorf("the addresses are on %v, and were on %v", now, home)
						}
						return nil
					})
				})
			})
			for _, service := range s.services {
				if conflict, err := s.Condition("EdgeService", service.name, "Degraded"); err == nil && conflict.Reason == v1alpha1.ReasonAddressConflict {
					t.Errorf("the edge was taken for another host: %s", conflict.Message)
				}
			}
		}},
		layer2Step{"and loses them with its link", func(t *testing.T) {
			s.failOver(t, edge1, func() { edge1.Cut(t) })
			s.load.NoneBroken(t)
			edge1.Agent.Start(t)
			heal(t, edge1.Restore)
		}},
		layer2Step{"an edge that reaches no worker lets go", func(t *testing.T) {
			reconnect, isolated := isolateFromNodes(t, s.Lab, edge1), time.Now()
			eachAddress(movable, func(addr netip.Addr) {
				t.Logf("%s, on %s, answered after %v", addr, home[addr], s.Client.TimeToConnect(t, lab.At(addr, 80), isolated))
			})
			s.awaitAnswerers(t, allOn(edge2, s.addresses()))
			s.load.NoneBroken(t)
			heal(t, func(lab.T) { reconnect() })
		}},
		layer2Step{"a drain hands over", func(t *testing.T) {
			s.losesNothing(t, func() {
				s.cordon(t, edge2, true)
				s.awaitDrain(t, edge2, v1alpha1.DrainDrained)
				s.awaitAnswerers(t, allOn(edge1, s.addresses()))
				edge2.Cut(t)
			})
			edge2.Restore(t)
		}},
		layer2Step{"the last edge is not drained", func(t *testing.T) {
			staysPut(t, func() {
				s.losesNothing(t, func() {
					s.cordon(t, edge1, true)
					if message := s.awaitDrain(t, edge1, v1alpha1.DrainBlocked); !strings.Contains(message, "answer for 10.0.0.200") {
						t.Errorf("the message is %q, want the address in it", message)
					}
					s.cordon(t, edge1, false)
					s.awaitDrain(t, edge1, "")
					s.cordon(t, edge2, false)
					s.awaitAnswerers(t, home)
				})
			})
		}},
		layer2Step{"an edge joins", func(t *testing.T) {
			staysPut(t, func() {
				s.losesNothing(t, func() {
					edge3 := s.AddNode(s.owner, "edge3")
					lab.Eventually(t, "edge3 takes a share", func() error {
						if now := s.answerers(t, movable); !slices.Contains(slices.Collect(maps.Values(now)), edge3) {
							return fmt.Errorf("the addresses are on %v", now)
						}
						return nil
					})
				})
			})
		}},
	)
}

// TestLayer2 has a bridge and a macvlan as uplinks, both back ends, and kube-proxy.
func TestLayer2(t *testing.T) {
	t.Parallel()
	s := startLayer2Scene(t, lab.Options{
		Nodes: []string{"edge1", "edge2", "worker1"}, Stackings: map[string]lab.Stacking{"edge1": lab.Bridge, "edge2": lab.Macvlan},
		Dataplanes: map[string]string{"worker1": lab.IPTables}, AgentArgs: []string{"--service-proxy=false"},
	})
	for _, node := range s.Nodes() {
		node.StartKubeProxy(t, lab.IPTables)
	}
	edge1 := s.Host("edge1")
	edge1.Sysctl(t, "net.ipv4.neigh.eth0.proxy_delay=50")
	pristine := layer2State(t, edge1)
	s.ApplyFlatPool(t)
	s.expose(t, lab.Placement{"edge1": 1, "edge2": 1, "worker1": 1}, "DNAT", "Direct", "Masquerade")

	runLayer2Steps(t,
		layer2Step{"clients on the link and behind the router", func(t *testing.T) {
			s.forwards(t, s.observer)
			s.forwards(t, s.Client)
		}},
		layer2Step{"addresses spread, and the status says who answers", func(t *testing.T) {
			answerers := s.answerers(t, s.addresses(), s.Edges()...)
			s.awaitStatus(t, answerers)
			for _, edge := range s.Edges() {
				if !slices.Contains(slices.Collect(maps.Values(answerers)), edge) || edge.Metric(t, "edgelb_layer2_addresses", `interface="eth0"`) == 0 {
					t.Errorf("%s answers for none of %v", edge, answerers)
				}
			}
			for _, unused := range []string{"10.0.0.250", "fd00:10::250"} {
				if names := s.observer.WhoHas(t, "eth0", netip.MustParseAddr(unused)); names != nil {
					t.Errorf("%v answer for %s, which no service has", names, unused)
				}
			}
		}},
		layer2Step{"a Service of type LoadBalancer", s.servesALoadBalancer},
		layer2Step{"the edge's own ports do not answer", func(t *testing.T) {
			for addr, edge := range s.answerers(t, s.addresses()) {
				if _, _, err := s.observer.Fetch(fmt.Sprintf("http://%s/livez", lab.At(edge.Like(addr), 8481))); err != nil {
					t.Errorf("the port is closed on the edge's own address too: %v", err)
				}
				if reply := s.observer.Send(lab.Requests{To: lab.At(addr, 8481)})[0]; !reply.Refused() {
					t.Errorf("port 8481 of %s gave %v, want a refusal", addr, reply.Err)
				}
			}
		}},
		layer2Step{"answerPing", s.answersPing},
		layer2Step{"a neighbour's unicast probes are answered", s.confirmsNeighbours},
		layer2Step{"an address that another host has", s.yieldsToAHost},
		layer2Step{"bad pools", s.namesBadPools},
		layer2Step{"what someone removes comes back", func(t *testing.T) {
			before := s.answerers(t, s.addresses())
			for addr, edge := range before {
				edge.IP(t, fmt.Sprintf("neighbour delete proxy %s dev eth0", addr))
			}
			edge1.IP(t, "route flush table 8399", "rule delete priority 91")
			s.awaitAnswerers(t, before)
		}},
		layer2Step{"beside BGP", s.announcesToo},
		layer2Step{"a deleted pool's addresses stay", func(t *testing.T) {
			s.Delete(t, "EdgePool", "lan")
			s.AwaitCondition(t, "EdgeService", s.services[0].name, "Degraded", metav1.ConditionTrue, "is gone")
			edge1.Agent.Restart(t)
			edge1.AwaitAgent(t)
			s.answerers(t, s.addresses())
			s.ApplyFlatPool(t)
		}},
		layer2Step{"clean-up leaves nothing", func(t *testing.T) {
			if layer2State(t, edge1) == pristine {
				t.Fatalf("the check sees nothing of layer 2")
			}
			edge1.Agent.Stop(t)
			edge1.RunCleanup(t)
			if state := layer2State(t, edge1); state != pristine {
				t.Errorf("the node has\n%s\nand had\n%s", state, pristine)
			}
			s.answerers(t, s.addresses(), s.Host("edge2"))
		}},
	)
}

func layer2State(t *testing.T, edge *lab.Host) string {
	return edge.Run(t, "sh", "-c", `ip neighbour show proxy; for f in -4 -6; do ip $f rule show priority 91; ip $f route show table all | grep 'table 8399'; done
		sysctl net.ipv4.neigh.eth0.proxy_delay net.ipv6.neigh.eth0.proxy_delay net.ipv6.conf.all.proxy_ndp`)
}
