//go:build kernel

package kernel

import (
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edgelb/edgelb/test/lab"
	"github.com/edgelb/edgelb/test/lab/replicated"
)

// A mode is a way to expose pods.
type mode struct{ name, spec string }

var (
	dnat       = mode{"dnat", "mode: DNAT"}
	direct     = mode{"direct", "mode: Direct"}
	masquerade = mode{"masquerade", "mode: Masquerade"}
	synProxy   = mode{"synproxy", "limits: {synProxy: true}"}
)

// TestTraffic has a worker on each back end throughout, and the edges first on one and then on the other.
func TestTraffic(t *testing.T) {
	s := scene{lab.Start(t, lab.Options{NoPeers: true, NoAgents: true, FastPath: lab.FastPathAuto, Dataplanes: map[string]string{"worker2": lab.IPTables}})}
	s.startConfined(t)
	s.PeerWithBFD(t)
	runSteps(t,
		step{"an agent that cannot load the fast path says so", s.asksForTheLoader},
		step{"failover on the rules alone", func(t *testing.T) { s.failsOver(t, s.lacksOnlyTheSeed, dnat, direct, synProxy) }},
		step{"the fast path attaches", s.loadFastPath},
		step{"the fast path takes open flows", func(t *testing.T) { s.takesTheFastPath(t, dnat, direct) }},
		step{"failover on the fast path", func(t *testing.T) { s.failsOver(t, s.hasNoCaveat, dnat, direct) }},
		step{"forwarding on nftables", func(t *testing.T) { s.forwards(t, dnat, direct, masquerade) }},
		step{"without replication connections break", func(t *testing.T) {
			restart(t, s.Edges(), "--replication=false")
			s.breaks(t, dnat, direct)
		}},
		step{"forwarding on iptables", func(t *testing.T) {
			restart(t, s.Edges(), "--replication=true", "--dataplane=iptables")
			s.forwards(t, dnat, masquerade)
		}},
		step{"failover on iptables", func(t *testing.T) { s.failsOver(t, nil, dnat, synProxy) }},
	)
}

// exposeAs gives each mode pods of its own, which would refuse a port that another address has in use.
// It all ends with the test.
func (s scene) exposeAs(t *testing.T, m mode, placement lab.Placement, options ...lab.ServiceOption) (*lab.Service, lab.Addrs) {
	t.Helper()
	pods := s.Pods(t, m.name, placement, append(options, lab.DualStack)...)
	addrs := s.expose(t, m.name, pods, m.spec)
	t.Cleanup(func() {
		s.Delete(t, "EdgeService", m.name)
		s.awaitRoutes(t, addrs)
		pods.Delete(t)
	})
	return pods, addrs
}

func (s scene) forwards(t *testing.T, modes ...mode) {
	for _, m := range modes {
		t.Run(m.name, func(t *testing.T) {
			_, addrs := s.exposeAs(t, m, lab.Placement{"worker1": 2, "worker2": 1, "edge1": 1}, lab.WithSCTP)
			if len(addrs.All()) != 2 {
				t.Fatalf("the service has the addresses %v, want one of each family", addrs.All())
			}
			for _, addr := range addrs.All() {
				to, client := lab.At(addr, 80), s.Client.Like(addr)
				for _, protocol := range []lab.Protocol{lab.TCP, lab.UDP, lab.SCTP} {
					replies := s.Client.Send(lab.Requests{To: to, Protocol: protocol, Count: 120})
					replies.EvenAcross(t, 4)
					if m != masquerade {
						replies.AllFrom(t, client)
					} else if replies.ByClient()[client] > 0 {
						t.Errorf("over %s pods saw the sources %v, want only the edges'", protocol, replies.ByClient())
					}
				}
				for _, transfer := range []error{s.Client.Upload(to, 256<<10), s.Client.Download(to, 256<<10)} {
					if transfer != nil {
						t.Error(transfer)
					}
				}
			}
			if m == direct {
				s.bypassesTheEdge(t, addrs)
			}
		})
	}
}

func (s scene) bypassesTheEdge(t *testing.T, addrs lab.Addrs) {
	edge := s.Host("edge2") // which has no pod
	for _, addr := range addrs.All() {
		client := s.Client.Like(addr)
		requests := edge.Capture(t, "eth0", func(p lab.Packet) bool { return p.From.Addr() == client })
		replies := edge.Capture(t, "", func(p lab.Packet) bool { return p.To.Addr() == client })
		s.Client.Get(lab.At(addr, 80), 40).AllAnswered(t)
		if in, out := len(requests.Packets(t)), len(replies.Packets(t)); in == 0 || out > 0 {
			t.Errorf("%s carried %d packets to %s and %d back, want some and none", edge, in, addr, out)
		}
	}
}

// heldMix is opened to each address. It is enough for some connections to need their pin or their copy.
var heldMix = lab.Mix{lab.Idle: 112, lab.Talk: 4, lab.Push: 4}

// A heldService has connections open that no edge would now send to the same pods by itself.
type heldService struct {
	mode
	lab.Addrs
	families []lab.Load
}

func (s scene) hold(t *testing.T, modes ...mode) (services []heldService) {
	t.Helper()
	for _, m := range modes {
		pods, addrs := s.exposeAs(t, m, lab.Placement{"worker1": 2, "worker2": 1})
		service := heldService{m, addrs, []lab.Load{
			s.Client.HoldMix(t, lab.Addrs{V4: addrs.V4}, 80, heldMix), s.Client.HoldMix(t, lab.Addrs{V6: addrs.V6}, 80, heldMix),
		}}
		pods.Scale(t, lab.Placement{"worker1": 2, "worker2": 4})
		s.awaitPods(t, addrs, pods.Pods()...)
		service.noneBroken(t)
		services = append(services, service)
	}
	return services
}

func (h heldService) noneBroken(t *testing.T) {
	t.Helper()
	for _, load := range h.families {
		load.NoneBroken(t)
	}
}

func (h heldService) awaitReplicated(t *testing.T, edge *lab.Host) {
	t.Helper()
	for _, load := range h.families {
		if h.mode == direct {
			replicated.AwaitPins(t, edge, load.Conns()...)
		} else {
			replicated.AwaitEntries(t, edge, load.Conns()...)
		}
	}
}

// loseEdge silences edge1, which only BFD can tell the router, and brings it back.
func (s scene) loseEdge(t *testing.T, services []heldService, meanwhile func(heldService)) {
	t.Helper()
	s.Host("edge1").Cut(t)
	for _, service := range services {
		s.awaitRoutes(t, service.Addrs, s.Host("edge2"))
		meanwhile(service)
	}
	s.Host("edge1").Restore(t)
	for _, service := range services {
		s.awaitRoutes(t, service.Addrs, s.Edges()...)
	}
}

// failsOver calls judgeDirect if a service has that mode.
func (s scene) failsOver(t *testing.T, judgeDirect func(*testing.T), modes ...mode) {
	services := s.hold(t, modes...)
	for _, service := range services {
		service.awaitReplicated(t, s.Host("edge2"))
		if service.mode == direct {
			judgeDirect(t)
		}
	}
	whole := func(service heldService) {
		service.noneBroken(t)
		for _, addr := range service.All() {
			s.Client.Get(lab.At(addr, 80), 20).AllFrom(t, s.Client.Like(addr))
		}
	}
	s.loseEdge(t, services, whole)
	for _, service := range services {
		whole(service)
	}
}

// lacksOnlyTheSeed checks that status claims no more and no less for mode Direct than this kernel does.
func (s scene) lacksOnlyTheSeed(t *testing.T) {
	t.Helper()
	if _, err := s.Router.Try("test", "-e", "/proc/sys/net/ipv4/fib_multipath_hash_seed"); err != nil {
		s.AwaitCondition(t, "EdgeService", direct.name, "Degraded", metav1.ConditionTrue, "hash seed (Linux 6.11)")
	}
	if degraded, err := s.Condition("EdgeService", direct.name, "Degraded"); err == nil && strings.Contains(degraded.Message, "cannot pin") {
		t.Errorf("pins work, but status says: %s", degraded.Message)
	}
}

func (s scene) breaks(t *testing.T, modes ...mode) {
	s.loseEdge(t, s.hold(t, modes...), func(service heldService) {
		for i, load := range service.families {
			broken := len(load.Check(2 * time.Second).Failed())
			if t.Logf("%s at %s: %d of %d connections broke", service.name, service.All()[i], broken, heldMix.Total()); broken == 0 {
				t.Error("so the failover proves nothing")
			}
		}
	})
}
