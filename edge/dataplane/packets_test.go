package dataplane_test

import (
	"errors"
	"fmt"
	"hash/fnv"
	"math"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/dataplane"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// loopNode is this namespace as a node. Its clients and pods are sockets with addresses that are not the node's.
type loopNode struct {
	planner  *plan.Planner
	backend  dataplane.Backend
	pods     map[netip.AddrPort]bool
	arrivals chan netip.AddrPort
}

// nextClientPort keeps the flows of all tests apart in conntrack.
var nextClientPort uint16 = 20000

func onEachKernel(t *testing.T, test func(t *testing.T, kind kernel)) {
	for _, kind := range []kernel{{}, {"nft"}} {
		t.Run(kind.String(), func(t *testing.T) { test(t, kind) })
	}
}

func startLoopNode(t testing.TB, kind kernel, name model.NodeName) *loopNode {
	t.Helper()
	run(t, "sh", "-ec", `ip link set lo up
		ip link add edgelb0 type veth peer name edgelb-out; ip link set edgelb0 arp off up; ip link set edgelb-out up
		ip address add 10.0.9.1/32 dev edgelb0; ip address add fd00::9:1/128 dev edgelb0 nodad
		ip route add default dev edgelb0; ip -6 route add default dev edgelb0
		ip route replace local 10.244.0.0/16 dev lo; ip -6 route replace local fd00:f4::/112 dev lo`)
	t.Cleanup(func() { run(t, "ip", "link", "delete", "edgelb0") })
	if kind.variant != "" {
		run(t, "iptables-"+kind.variant, "-w", "-t", "mangle", "-N", "KUBE-IPTABLES-HINT")
		t.Cleanup(func() { run(t, "iptables-"+kind.variant, "-w", "-t", "mangle", "-X", "KUBE-IPTABLES-HINT") })
	}
	n := &loopNode{planner: emptyPlanner(name, kind.dataplane()), pods: map[netip.AddrPort]bool{}, arrivals: make(chan netip.AddrPort, 1)}
	n.backend, _ = kind.start(t, n.planner)
	t.Cleanup(func() { kind.clear(t) })
	return n
}

func listenAs(t *testing.T, address netip.AddrPort) *net.UDPConn {
	t.Helper()
	config := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) error {
		return socket.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_TRANSPARENT, 1) })
	}}
	conn, err := config.ListenPacket(t.Context(), "udp", address.String())
	if err != nil {
		t.Fatal(err)
	}
	return conn.(*net.UDPConn)
}

// serve starts the shape's pods, on its first and last port, and programs it.
func (n *loopNode) serve(t *testing.T, s shape) {
	t.Helper()
	n.startPods(t, s)
	s.protocol = model.UDP
	change := s.set(n.planner)
	if err := n.backend.Apply(t.Context(), &n.planner.Plan().Rules, change); err != nil {
		t.Fatal(err)
	}
}

func (n *loopNode) startPods(t *testing.T, s shape) {
	for _, family := range bothFamilies {
		for _, b := range s.backends {
			for i := range b.pods {
				n.startPod(t, b.endpoint(family, i, 0))
				n.startPod(t, b.endpoint(family, i, s.ports-1))
			}
		}
	}
}

func (n *loopNode) startPod(t *testing.T, endpoint netip.AddrPort) {
	if n.pods[endpoint] {
		return
	}
	n.pods[endpoint] = true
	conn := listenAs(t, endpoint)
	t.Cleanup(func() { _ = conn.Close() })
	go func() {
		for buffer := make([]byte, 16); ; n.arrivals <- endpoint {
			if _, err := conn.Read(buffer); err != nil {
				return
			}
		}
	}()
}

// ask opens a flow from each of the first clients, and returns the endpoint that it reached: none if it was dropped.
func (n *loopNode) ask(t *testing.T, to netip.AddrPort, clients int) []netip.AddrPort {
	t.Helper()
	nextClientPort++
	return n.askFrom(t, nextClientPort, to, clients)
}

func (n *loopNode) askFrom(t *testing.T, port uint16, to netip.AddrPort, clients int) []netip.AddrPort {
	t.Helper()
	reached := make([]netip.AddrPort, clients)
	for i := range reached {
		conn := listenAs(t, netip.AddrPortFrom(client(model.FamilyOf(to.Addr()), i), port))
		_, err := conn.WriteToUDPAddrPort([]byte("hello"), to)
		_ = conn.Close()
		if errors.Is(err, unix.EPERM) {
			continue
		}
		select {
		case reached[i] = <-n.arrivals:
		case <-time.After(10 * time.Second):
			t.Fatalf("client %d reached no pod through %s: %v", i, to, err)
		}
	}
	return reached
}

// checkShares allows five standard deviations, and a few flows more for the long tail of a small share.
func (s shape) checkShares(t *testing.T, family model.Family, port int, reached []netip.AddrPort) {
	t.Helper()
	total := 0.0
	for _, b := range s.backends {
		total += float64(b.weight)
	}
	for _, b := range s.backends {
		got, share := 0.0, float64(b.weight)/total
		for _, endpoint := range reached {
			if endpoint.Compare(b.endpoint(family, 0, port)) >= 0 && endpoint.Compare(b.endpoint(family, b.pods-1, port)) <= 0 && endpoint.Port() == b.endpoint(family, 0, port).Port() {
				got++
			}
		}
		if want := share * float64(len(reached)); math.Abs(got-want) > 5*math.Sqrt(want*(1-share))+4 {
			t.Errorf("%s: backend %+v got %v of %d flows, want about %.0f", family, b, got, len(reached), want)
		}
	}
}

func TestBackendsGetTheirShares(t *testing.T) {
	onEachKernel(t, func(t *testing.T, kind kernel) {
		for _, node := range []model.NodeName{theEdge, theWorker} {
			t.Run(string(node), func(t *testing.T) {
				n := startLoopNode(t, kind, node)
				for _, s := range []shape{
					{ports: 2, backends: []backend{{1000, 0, 1, 8000}, {1, 1, 100, 8000}}},
					{ports: 20, backends: []backend{{9, 0, 7, 8000}, {1, 7, 53, 8000}}},
					{ports: 2, backends: []backend{{9, 0, 2, 8000}, {1, 2, 5, 9000}}},
					{ports: 2, backends: []backend{{9, 0, 3, 8000}, {1, 0, 3, 9000}}, affinity: time.Hour},
					{ports: 1, backends: []backend{{9, 0, 100, 8000}, {1, 100, 1000, 8000}}},
				} {
					n.serve(t, s)
					for i, family := range bothFamilies {
						port := i * (s.ports - 1)
						s.checkShares(t, family, port, n.ask(t, servicePort(family, port), 1500))
					}
				}
			})
		}
	})
}

// While edges are upgraded one by one, all must send a flow to the same pod.
func TestAnEdgeChoosesAsTheFirstReleaseDid(t *testing.T) {
	n := startLoopNode(t, kernel{}, theEdge)
	for i, test := range []struct {
		shape
		// slots are what the release gave each pod of the two backends.
		slots [2]int
	}{
		{shape{ports: 1, backends: []backend{{1, 0, 3, 8000}, {1, 3, 3, 8000}}}, [2]int{1, 1}},
		{shape{ports: 1, backends: []backend{{1, 0, 3, 8000}, {1, 3, 7, 9000}}}, [2]int{7, 3}},
		{shape{ports: 100, backends: []backend{{1, 0, 1, 8000}, {1, 1, 16, 8000}}}, [2]int{16, 1}},
		{shape{ports: 1, backends: []backend{{100, 0, 1, 8000}, {1, 1, 16, 8000}}}, [2]int{1600, 1}},
		{shape{ports: 1, backends: []backend{{1, 0, 3, 8000}, {1, 3, 7, 8000}}, affinity: time.Hour}, [2]int{7, 3}},
		{shape{ports: 1, backends: []backend{{1, 0, 100, 8000}, {1, 100, 500, 9000}}}, [2]int{5, 1}},
		{shape{ports: 10, backends: evenly(600)}, [2]int{1, 0}},
	} {
		n.serve(t, test.shape)
		for _, family := range bothFamilies {
			var slots []string
			for at, b := range test.backends {
				for slot := range b.pods * test.slots[at] {
					endpoint := b.endpoint(family, slot/test.slots[at], 0)
					slots = append(slots, fmt.Sprintf("%d : %s . %d", len(slots), endpoint.Addr(), endpoint.Port()))
				}
			}
			ip, key, released := "ip", "saddr . udp sport", numbered(family, 201, i)
			if family == model.IPv6 {
				ip = "ip6"
			}
			if test.affinity != 0 {
				key = "saddr"
			}
			run(t, "nft", fmt.Sprintf(`table %[1]s released { chain c { type nat hook output priority -120
				%[1]s daddr %[2]s meta l4proto udp dnat %[1]s to jhash %[1]s %[3]s mod %[4]d seed %[5]d map { %[6]s }; }; }`,
				ip, released, key, len(slots), hashSeed, strings.Join(slots, ", ")))
			want := n.ask(t, netip.AddrPortFrom(released, 1), 500)
			got := n.askFrom(t, nextClientPort, servicePort(family, 0), 500)
			run(t, "nft", "delete", "table", ip, "released")
			if !slices.Equal(got, want) {
				t.Errorf("%+v: flows reached\n%v\nand under the release\n%v", test, got[:20], want[:20])
			}
		}
	}
}

func TestAffinityOutlivesChangesOfOtherEndpoints(t *testing.T) {
	onEachKernel(t, func(t *testing.T, kind kernel) {
		for node, clusterIP := range map[model.NodeName]bool{theEdge: false, theWorker: true} {
			t.Run(string(node), func(t *testing.T) {
				n := startLoopNode(t, kind, node)
				ask := func(s shape) (reached []netip.AddrPort) {
					s.clusterIP = clusterIP
					n.serve(t, s)
					for _, family := range bothFamilies {
						reached = slices.Concat(reached, n.ask(t, servicePort(family, 0), 90), n.ask(t, servicePort(family, s.ports-1), 90))
					}
					return reached
				}
				withPods := func(pods int, affinity time.Duration) []netip.AddrPort {
					return ask(shape{ports: 20, backends: evenly(pods), affinity: affinity})
				}
				if slices.Equal(withPods(3, 0), withPods(3, 0)) {
					t.Fatal("clients stay on their pods without affinity too")
				}
				first := withPods(3, time.Hour)
				if !slices.Equal(first, withPods(60, time.Hour)) {
					t.Error("clients moved when pods were added")
				}
				moved, second := 0, withPods(2, time.Hour)
				for i, before := range first {
					removed := pod(model.FamilyOf(before.Addr()), 2)
					if second[i].Addr() == removed || before.Addr() != removed && second[i] != before {
						t.Fatalf("with %s removed, a client went from %s to %s", removed, before, second[i])
					} else if second[i] != before {
						moved++
					}
				}
				if moved == 0 {
					t.Error("the removed pod had no clients")
				}
				if !slices.Equal(second, withPods(3, time.Hour)) {
					t.Error("clients moved when their old pod came back")
				}
			})
		}
	})
}

func TestSourceRangesHoldOnEveryPort(t *testing.T) {
	onEachKernel(t, func(t *testing.T, kind kernel) {
		n := startLoopNode(t, kind, theEdge)
		for _, ranges := range []int{0, 256, 600, 1, 0} {
			n.serve(t, shape{ports: 3, backends: evenly(2), sourceRanges: ranges})
			for i, family := range bothFamilies {
				for client, endpoint := range n.ask(t, servicePort(family, 2*i), 520) {
					if allowed := ranges == 0 || client < 256 || client >= 512 && ranges > 1; endpoint.IsValid() != allowed {
						t.Fatalf("%d ranges: %s client %d reached %s", ranges, family, client, endpoint)
					}
				}
			}
		}
	})
}

// The first release kept a set of sources for each port and endpoint.
func TestAffinityOutlivesTheUpgradeFromTheFirstRelease(t *testing.T) {
	n := startLoopNode(t, kernel{}, theWorker)
	s := shape{ports: 2, backends: evenly(3), affinity: time.Hour, clusterIP: true}
	n.serve(t, s)
	kernel{}.clear(t)
	const clients = 60
	want := func(family model.Family, port, source int) netip.AddrPort {
		return s.backends[0].endpoint(family, (source+port)%3, port)
	}
	var script strings.Builder
	for family, words := range map[model.Family][2]string{model.IPv4: {"ip", "ipv4_addr"}, model.IPv6: {"ip6", "ipv6_addr"}} {
		for port := range s.ports {
			for source := range clients {
				name := fnv.New64a()
				fmt.Fprintf(name, "Service default/service0:%d/udp\x00%s\x00", servicePort(family, port).Port(), want(family, port, source))
				fmt.Fprintf(&script, "table %s edgelb { set affinity_%016x { type %s; flags dynamic, timeout; elements = { %s timeout 1h }; }; }\n",
					words[0], name.Sum64(), words[1], client(family, source))
			}
		}
	}
	run(t, "nft", script.String())

	kernel{}.start(t, n.planner)

	for _, family := range bothFamilies {
		for port := range s.ports {
			for source, got := range n.ask(t, servicePort(family, port), clients) {
				if got != want(family, port, source) {
					t.Fatalf("client %d went from %s to %s", source, want(family, port, source), got)
				}
			}
		}
	}
}
