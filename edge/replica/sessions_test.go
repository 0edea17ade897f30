package replica

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/replica/transport"
)

func TestKeys(t *testing.T) {
	nodes := newNodes(t, 2)
	a, b := nodes[0], nodes[1]
	setKeys := func(n *node, keys ...[]byte) { n.desired.Keys = keys; n.set() }
	b.desired.Keys = [][]byte{keyB}
	conn := a.connect(service, 0)
	start(a, b)

	b.await("it rejects the other key", func() bool { return b.Status().Rejected > 0 && b.Status().LastError != "" })
	if e := b.entry(conn.key); e != nil {
		t.Fatalf("with no common key, installed %+v", e)
	}

	setKeys(b, keyB, keyA)
	b.awaitEntry(conn.key)
	setKeys(a, keyB, keyA)
	settle(a, b)
	setKeys(a, keyB)
	setKeys(b, keyB)
	settle(a, b)
	settle(b, a)

	setKeys(a, []byte("short"))
	a.await("it names the cause", func() bool { s := a.Status(); return len(s.Peers) == 0 && strings.Contains(s.LastError, "has 5 bytes") })
}

func TestPlainTextIsRejected(t *testing.T) {
	nodes := newNodes(t, 2)
	a, b := nodes[0], nodes[1]
	start(b)
	var conn net.Conn
	a.must(a.Do(func() (err error) {
		conn, err = net.Dial("tcp", netip.AddrPortFrom(b.peer.Underlay, testPort).String())
		return err
	}))
	defer conn.Close()
	open := transport.Message{Kind: transport.Open, Flow: flowTo(pod, model.TCP, 1000, time.Hour)}
	_, err := conn.Write(open.Append(nil))
	a.must(err)

	b.await("it rejects the connection", func() bool { return b.Status().Rejected == 1 })
	if e := b.entry(open.Key); e != nil {
		t.Errorf("installed %+v", e)
	}
}

func TestStrangersDoNotCrowdOutNodes(t *testing.T) {
	nodes := newNodes(t, 2)
	a, b := nodes[0], nodes[1]
	start(b)
	conn := a.connect(service, 0)
	b.IP(t, "address add 198.18.0.1/16 dev lo")
	idle := func(on *node, from netip.Addr) (c net.Conn) {
		on.must(on.Do(func() (err error) {
			c, err = net.DialTCP("tcp", &net.TCPAddr{IP: from.AsSlice()}, net.TCPAddrFromAddrPort(netip.AddrPortFrom(b.peer.Underlay, testPort)))
			return err
		}))
		t.Cleanup(func() { _ = c.Close() })
		return c
	}
	// Some come from outside, and some from pods behind the other node's address.
	var last net.Conn
	for i := range 300 {
		idle(b, netip.AddrFrom4([4]byte{198, 18, byte(i / 200), byte(1 + i%200)}))
		last = idle(a, a.peer.Underlay)
	}

	start(a)
	b.awaitEntry(conn.key)

	_ = last.SetDeadline(time.Now().Add(time.Millisecond))
	if _, err := last.Read(make([]byte, 1)); errors.Is(err, io.EOF) {
		t.Error("the node got through only when the idle connections had timed out")
	}
}

func TestOnlyACopyTakenAsAnEdgeCounts(t *testing.T) {
	nodes := newNodes(t, 2)
	a, b := nodes[0], nodes[1]
	b.desired.Edge, b.plan.hosts = false, true
	conn := a.connect(service, 0)
	start(a, b)
	b.await("it has a session as a worker", func() bool { return len(b.Status().Peers) == 1 })
	if b.Status().Synced {
		t.Error("a worker is synced")
	}

	promote := func() {
		for _, b.desired.Edge = range []bool{false, true} {
			b.set()
		}
	}
	for i, call := range []func(){promote, b.Resync, promote} {
		// Its loop is busy meanwhile, and no call waits for that.
		b.work(func() {
			if call(); b.Status().Synced {
				t.Errorf("synced as soon as call %d returned", i)
			}
		})
		b.await("it is synced", func() bool { return b.Status().Synced })
		if b.entry(conn.key) == nil {
			t.Fatalf("after call %d, synced without the other edge's flow", i)
		}
	}
}
