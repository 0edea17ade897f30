package replica

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/edgelb/edgelb/edge/conntrack"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
	"github.com/edgelb/edgelb/edge/replica/transport"
	"github.com/edgelb/edgelb/test/netspace"
)

const testPort = 8480

var (
	testMarks      = model.Marks{Mask: model.DefaultMarkMask, Masquerade: 1 << model.DefaultMasqueradeBit}
	keyA, keyB     = bytes.Repeat([]byte{'a'}, 32), bytes.Repeat([]byte{'b'}, 32)
	service        = netip.MustParseAddrPort("203.0.113.1:80")
	privateService = netip.MustParseAddrPort("203.0.113.2:80")
	directService  = netip.MustParseAddrPort("203.0.113.3:80")
	pod            = netip.MustParseAddrPort("10.244.0.1:8080")
	otherPod       = netip.MustParseAddrPort("10.244.0.2:8080")
	client         = netip.MustParseAddr("198.51.100.1")
)

// testPlan shares every address but privateService.
type testPlan struct {
	sharesAll, direct, hosts bool
	nodeOf                   func(pod netip.Addr) model.NodeName
	removed                  netip.AddrPort
}

func (p testPlan) Shared(a netip.Addr) bool                            { return p.sharesAll || a != privateService.Addr() }
func (p testPlan) HostsAny() bool                                      { return p.hosts || p.direct }
func (p testPlan) HostsAnyDirect() bool                                { return p.direct }
func (p testPlan) HostsDirect(a netip.Addr) bool                       { return p.direct && a == directService.Addr() }
func (p testPlan) Hosts(_ model.Protocol, _, _ netip.AddrPort) bool    { return p.hosts }
func (p testPlan) Serves(_ model.Protocol, _, pod netip.AddrPort) bool { return pod != p.removed }
func (p testPlan) NodeOf(pod netip.Addr) model.NodeName {
	if p.nodeOf == nil {
		return ""
	}
	return p.nodeOf(pod)
}

func tuple(protocol model.Protocol, source, destination string) conntrack.Tuple {
	return conntrack.Tuple{Protocol: protocol, Source: netip.MustParseAddrPort(source), Destination: netip.MustParseAddrPort(destination)}
}

func flowTo(pod netip.AddrPort, protocol model.Protocol, port uint16, lease time.Duration) transport.Flow {
	return transport.Flow{
		Key:         conntrack.Tuple{Protocol: protocol, Source: netip.AddrPortFrom(client, port), Destination: service},
		Translation: transport.Translation{Pod: pod, ClientPort: port}, Lease: lease, Flags: transport.Assured,
	}
}

// forwarded returns the entry that a flow from another edge leaves on its pod's node.
func forwarded(key conntrack.Tuple, podPort uint16) *conntrack.Entry {
	return &conntrack.Entry{
		Original: toPod(key), Reply: transport.Translation{Pod: pod, ClientPort: podPort}.ToPod(key).Reverse(), Mark: testMarks.Return(1),
		Status: conntrack.SeenReply | conntrack.Assured, State: conntrack.Established, Timeout: time.Hour,
	}
}

func toPod(key conntrack.Tuple) conntrack.Tuple {
	return conntrack.Tuple{Protocol: key.Protocol, Source: key.Source, Destination: pod}
}

// hostPod makes a node the one with the pod, and unless it stays an edge, a worker.
func hostPod(host *node, edge bool, nodes ...*node) {
	host.desired.Edge, host.plan.hosts = edge, true
	for _, n := range append(nodes, host) {
		n.plan.nodeOf = func(address netip.Addr) model.NodeName {
			return map[netip.Addr]model.NodeName{pod.Addr(): host.peer.Name}[address]
		}
		n.desired.Edges = slices.DeleteFunc(n.desired.Edges, func(other plan.RemoteNode) bool { return other == host.peer && !edge })
	}
}

// node is a replicator in a namespace. Client and pod are on its loopback
// device, so its connections leave the entries that an edge's would.
type node struct {
	*netspace.Space
	*Replicator
	t       *testing.T
	peer    plan.RemoteNode
	desired Desired
	plan    testPlan
	markers uint16
	pod     net.Listener

	mu       sync.Mutex
	pins     map[plan.Pin]bool
	pinsFull bool
}

// newNodes returns edges on one link, not yet started.
func newNodes(t *testing.T, count int) []*node {
	t.Parallel()
	hub := netspace.New(t)
	hub.IP(t, "link add name hub up type bridge")
	nodes := make([]*node, count)
	for i := range nodes {
		name := fmt.Sprint("node", i+1)
		n := &node{Space: netspace.New(t), t: t, pins: map[plan.Pin]bool{}}
		n.peer = plan.RemoteNode{Name: model.NodeName(name), Underlay: netip.AddrFrom4([4]byte{192, 0, 2, byte(i + 1)})}
		netspace.Link(t, name, hub, n.Space)
		hub.IP(t, "link set "+name+" master hub")
		n.IP(t, fmt.Sprintf("address add %s/24 dev %s", n.peer.Underlay, name),
			"address add 198.51.100.1/32 dev lo", "address add 10.244.0.1/24 dev lo", "address add 203.0.113.1/24 dev lo")
		n.Run(t, fmt.Sprintf(`table ip test { chain out { type nat hook output priority -100
			ip daddr %s meta l4proto {tcp, udp} ct mark set %d dnat to %s
			ip daddr 203.0.113.0/24 meta l4proto {tcp, udp} ct mark set %d dnat to %[3]s
		}; }`, directService.Addr(), testMarks.Keep(), pod, testMarks.Steer()), "nft", "-f", "-")
		n.must(n.Do(func() (err error) { n.pod, err = net.Listen("tcp", pod.String()); return err }))
		t.Cleanup(func() { n.stop(); _ = n.pod.Close() })
		nodes[i] = n
	}
	for _, n := range nodes {
		n.desired = Desired{Address: n.peer.Underlay, Edge: true, Keys: [][]byte{keyA}}
		for _, other := range nodes {
			if other != n {
				n.desired.Edges, n.desired.Nodes = append(n.desired.Edges, other.peer), append(n.desired.Nodes, other.peer)
			}
		}
	}
	return nodes
}

func (n *node) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatalf("%s: %v", n.peer.Name, err)
	}
}

func (n *node) Pin(pins []plan.Pin) (dropped int, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, pin := range pins {
		if n.pinsFull {
			dropped++
		} else {
			n.pins[pin] = true
		}
	}
	return dropped, nil
}

func (n *node) Unpin(pins []plan.Pin) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, pin := range pins {
		delete(n.pins, pin)
	}
	return nil
}

func (n *node) hasPin(c *connection, to *node) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.pins[plan.Pin{Protocol: c.key.Protocol, Client: c.key.Source, Service: c.key.Destination, Node: to.peer.Name.MAC()}]
}

func (n *node) set() {
	n.desired.Plan = n.plan
	n.Set(n.desired)
}

func start(nodes ...*node) {
	for _, n := range nodes {
		n.Replicator = newReplicator(Config{
			Log: slog.New(slog.DiscardHandler), Node: n.peer.Name, Marks: testMarks, Port: testPort, Pinner: n, Changed: func() {},
		}, n.Do)
		n.set()
	}
	for _, n := range nodes {
		n.await("it is synced", func() bool { return n.Status().Synced || !n.desired.Edge })
	}
}

func (n *node) stop() {
	if n.Replicator != nil {
		n.Close()
		n.Replicator = nil
	}
}

func (n *node) await(what string, holds func() bool) {
	n.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			n.t.Fatalf("%s: timed out waiting until %s\n%+v\n%s", n.peer.Name, what, n.Status(), n.Run(n.t, "", "conntrack", "-L"))
		}
	}
}

// connection is both ends of a TCP connection.
type connection struct {
	client, pod *net.TCPConn
	key         conntrack.Tuple
}

func (n *node) connect(to netip.AddrPort, fromPort uint16) *connection {
	n.t.Helper()
	c := &connection{}
	n.must(n.Do(func() (err error) {
		c.client, err = net.DialTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(client, fromPort)), net.TCPAddrFromAddrPort(to))
		return err
	}))
	accepted, err := n.pod.Accept()
	n.must(err)
	c.pod = accepted.(*net.TCPConn)
	// A probe would count as the flow's traffic.
	n.must(errors.Join(c.client.SetKeepAlive(false), c.pod.SetKeepAlive(false)))
	c.key = conntrack.Tuple{Protocol: model.TCP, Source: netip.MustParseAddrPort(c.client.LocalAddr().String()), Destination: to}
	n.t.Cleanup(c.close)
	return c
}

func (c *connection) close() { _, _ = c.client.Close(), c.pod.Close() }

func (c *connection) reset() {
	_ = c.client.SetLinger(0)
	_ = c.client.Close()
	_, _ = io.ReadAll(c.pod)
	_ = c.pod.Close()
}

func (n *node) run(batch *conntrack.Batch, found func(*conntrack.Entry)) {
	n.t.Helper()
	n.must(n.Do(func() error {
		conn, err := conntrack.Open()
		if err != nil {
			return err
		}
		defer conn.Close()
		return conn.Run(batch, func(_ int, e *conntrack.Entry, err error) {
			if found == nil {
				n.t.Errorf("%s: %v", n.peer.Name, err)
			} else if e != nil {
				found(e)
			}
		})
	}))
}

func (n *node) entry(key conntrack.Tuple) (entry *conntrack.Entry) {
	var batch conntrack.Batch
	batch.Get(key)
	n.run(&batch, func(e *conntrack.Entry) { entry = new(*e) })
	return entry
}

func (n *node) create(entries ...*conntrack.Entry) {
	n.t.Helper()
	var batch conntrack.Batch
	for _, e := range entries {
		batch.Create(e)
	}
	n.run(&batch, nil)
}

// update changes an entry as packets would.
func (n *node) update(key conntrack.Tuple, update conntrack.Update) {
	n.t.Helper()
	var batch conntrack.Batch
	batch.Update(key, update)
	n.run(&batch, nil)
}

func (n *node) delete(key conntrack.Tuple) {
	n.t.Helper()
	var batch conntrack.Batch
	batch.Delete(n.awaitEntry(key))
	n.run(&batch, nil)
}

func (n *node) awaitEntry(key conntrack.Tuple) (e *conntrack.Entry) {
	n.t.Helper()
	n.await(fmt.Sprint("it holds ", key), func() bool { e = n.entry(key); return e != nil })
	return e
}

func awaitEnd(key conntrack.Tuple, nodes ...*node) {
	for _, n := range nodes {
		n.t.Helper()
		n.await(fmt.Sprint("it has ended ", key), func() bool { e := n.entry(key); return e == nil || isClosed(e) })
	}
}

// awaitScans returns once the node has looked at every entry anew.
func (n *node) awaitScans() {
	since := time.Now().Add(minScan)
	n.await("it has scanned", func() (done bool) {
		n.work(func() { done = n.kernel.lastScan.After(since) })
		return done
	})
}

// settle returns once the others have applied all that from had to say before the call.
func settle(from *node, others ...*node) {
	from.t.Helper()
	from.markers++
	marker := flowTo(otherPod, model.TCP, 60000+from.markers+uint16(from.peer.Underlay.As4()[3])*100, time.Hour)
	from.create(copyOf(marker, testMarks))
	for _, n := range others {
		n.awaitEntry(marker.Key)
	}
}

func (n *node) forgetPins() {
	n.mu.Lock()
	defer n.mu.Unlock()
	clear(n.pins)
}
