package e2e

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/test/lab"
)

const tunnelPort = 8479

// The pods here offer segments for a full 1500 bytes, which the tunnel cannot carry.
func clampsSegments(t *testing.T, l *lab.Lab) {
	wide := l.Pods(t, "wide", lab.Placement{"worker1": 1}, lab.DualStack)
	wide.Pods()[0].SetMTU(t, 1500)
	onHost := l.Pods(t, "wide-host", lab.Placement{"worker2": 1}, lab.DualStack, lab.HostNetwork(9001))
	addrs := slices.Concat(exposeService(t, l, wide).All(), exposeService(t, l, onHost).All())
	withTable(t, append(l.Nodes(), l.Router.Host), "no_icmp", `chain out {
		type filter hook postrouting priority 0
		icmp type destination-unreachable drop
		icmpv6 type packet-too-big drop
	}`)

	const size = 10 << 20
	for _, addr := range addrs {
		if err := errors.Join(l.Client.Download(lab.At(addr, 80), size), l.Client.Upload(lab.At(addr, 80), size)); err != nil {
			t.Fatalf("through %s: %v", addr, err)
		}
	}
}

func reassemblesDatagrams(t *testing.T, l *lab.Lab) {
	_, addrs := exposePods(t, l, "jumbo", lab.Placement{"worker1": 1, "edge2": 1})
	payload := append([]byte(lab.EchoPrefix), make([]byte, 5000)...)
	_, _ = rand.Read(payload[len(lab.EchoPrefix):])
	// The socket is connected, so it takes an answer only from the service's address and port.
	echoed := func(socket net.Conn, limit time.Duration) error {
		_ = socket.SetDeadline(time.Now().Add(limit))
		answer := make([]byte, 2*len(payload))
		n, err := socket.Read(answer)
		if err == nil && !bytes.Equal(answer[:n], payload) {
			return fmt.Errorf("%d other bytes came back", n)
		}
		return err
	}

	for _, addr := range slices.Repeat(addrs.All(), 12) {
		to := lab.At(addr, 80)
		socket := l.Client.Dial(t, "udp", to)
		size := 1480
		if addr.Is6() {
			size = 1232 // No router may split an IPv6 fragment, so these are of the size that always fits.
		}
		datagram := lab.Packet{From: netip.MustParseAddrPort(socket.LocalAddr().String()), To: to, Protocol: unix.IPPROTO_UDP, Payload: payload}
		fragments := datagram.Fragments(size)
		slices.Reverse(fragments)
		fragments[1], fragments[2] = fragments[2], fragments[1]

		l.Client.SendRaw(t, fragments...)

		if err := echoed(socket, 10*time.Second); err != nil {
			t.Fatalf("from %s to %s: %v", socket.LocalAddr(), to, err)
		}
	}

	for _, addr := range slices.Repeat(addrs.All(), 12) {
		socket := l.Client.Dial(t, "udp", lab.At(addr, 80))
		lab.Within(t, 10*time.Second, "a client that learns the path's MTU is answered by "+addr.String(), func() error {
			_ = socket.SetDeadline(time.Time{})
			if _, err := socket.Write(payload); err != nil {
				return err
			}
			return echoed(socket, quietFor)
		})
	}
}

func neitherLoopsNorAnswers(t *testing.T, l *lab.Lab) {
	const hostPort = 2222
	for _, edge := range l.Edges() {
		edge.Serve(t, hostPort)
	}
	l.Apply(t, `{kind: EdgePool, metadata: {name: whole}, spec: {addresses: [198.18.0.0/24, "2001:db8:200::/120"], autoAssign: false, advertisements: [{routes: Ranges}]}}`)
	unused := lab.Addrs{V4: netip.MustParseAddr("198.18.0.200"), V6: netip.MustParseAddr("2001:db8:200::c8")}
	_, addrs := exposePods(t, l, "ranged", lab.Placement{"worker1": 1}, "pool: whole")
	var targets []netip.Addr
	for _, addr := range addrs.All() {
		l.Router.AwaitRoute(t, unused.Like(addr), l.Edges()...)
		targets = append(targets, addr, unused.Like(addr))
	}
	atRouter := l.Router.Capture(t, "", func(p lab.Packet) bool {
		return !p.Outgoing && p.To.Port() == hostPort && slices.Contains(targets, p.To.Addr())
	})
	sent := l.Client.Capture(t, "eth0", func(p lab.Packet) bool { return p.Outgoing && p.To.Port() == hostPort })

	for _, addr := range targets {
		for _, protocol := range []lab.Protocol{lab.TCP, lab.UDP} {
			l.Client.Send(lab.Requests{To: lab.At(addr, hostPort), Protocol: protocol, Count: 16, Parallel: 16, Timeout: quietFor / 3}).NoneAnswered(t)
		}
	}

	if got, want := len(atRouter.Packets(t)), len(sent.Packets(t)); got != want || want == 0 {
		t.Errorf("the client's %d packets came to the router %d times", want, got)
	}
}

func guardsTheTunnel(t *testing.T, l *lab.Lab) {
	service, addrs := exposePods(t, l, "guarded", lab.Placement{"worker1": 1})
	pod, worker, edge := service.Pods()[0], l.Host("worker1"), l.Host("edge1")
	tenants := l.Pods(t, "tenant", lab.Placement{"worker1": 1, "worker2": 1, "edge1": 1}).Pods()
	source := l.Client.Like(addrs.Primary())
	arrivals := pod.Capture(t, "eth0", func(p lab.Packet) bool { return p.Protocol == unix.IPPROTO_UDP && p.From.Addr() == source })
	vni, edgeMAC := tunnelIdentity(t, edge)
	_, workerMAC := tunnelIdentity(t, worker)
	send := func(sender *lab.Host, port uint16, text string) {
		inner := lab.Packet{From: lab.At(source, 4000), To: lab.At(pod.Like(source), port), Protocol: unix.IPPROTO_UDP, Payload: []byte(text)}
		// A rule on the sender's own node may refuse it already.
		_, _ = sender.Dial(t, "udp", worker.Port(tunnelPort)).Write(inner.InVXLAN(vni, edgeMAC, workerMAC))
	}

	send(l.Host(lab.Stranger), lab.PodPort, "from a stranger")
	for _, tenant := range tenants {
		send(tenant.Host, lab.PodPort, "from "+tenant.Name)
	}
	send(edge, lab.PodPort+1, "from an edge, to a port of no service")
	const control = "from an edge"
	send(edge, lab.PodPort, control)

	arrivals.Await(t, "the edge's own packet arrives")
	lab.Consistently(t, quietFor, "no other arrives", func() error {
		for _, packet := range arrivals.Packets(t) {
			if string(packet.Payload) != control {
				return fmt.Errorf("a packet %s reached the pod", packet.Payload)
			}
		}
		return nil
	})
}

func tunnelIdentity(t *testing.T, node *lab.Host) (vni int, mac net.HardwareAddr) {
	t.Helper()
	details := node.Run(t, "ip", "-details", "link", "show", "edgelb0")
	match := regexp.MustCompile(`(?s)link/ether (\S+).*vxlan id (\d+)`).FindStringSubmatch(details)
	if match == nil {
		t.Fatalf("edgelb0 is no VXLAN device: %s", details)
	}
	mac, _ = net.ParseMAC(match[1])
	vni, _ = strconv.Atoi(match[2])
	return vni, mac
}
