package replica

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/edgelb/edgelb/edge/conntrack"
	"github.com/edgelb/edgelb/edge/model"
)

var carriedPackets = conntrack.Update{Flags: [2]conntrack.TCPFlags{conntrack.SentACK}}

func TestACopyLivesAsLongAsItsFlow(t *testing.T) {
	nodes := newNodes(t, 2)
	a, b := nodes[0], nodes[1]
	start(a, b)
	a.connect(service, 0).close()
	private := a.connect(privateService, 0)
	closed, reset := a.connect(service, 0), a.connect(service, 0)

	copied, original := b.awaitEntry(closed.key), a.entry(closed.key)
	if copied.Reply != original.Reply || copied.Mark != original.Mark || copied.Timeout < original.Timeout || copied.Flags != liberal {
		t.Errorf("the copy of %+v is %+v", original, copied)
	}
	if original.Flags[0]&original.Flags[1]&conntrack.Liberal == 0 {
		t.Errorf("the original still checks windows: %+v", original)
	}
	b.awaitEntry(reset.key)
	if b.entry(private.key) != nil || a.Status().Sent != 2 {
		t.Errorf("a short connection or one to another address was copied: %+v", a.Status())
	}

	b.delete(closed.key)
	b.awaitEntry(closed.key)
	if e := a.entry(closed.key); e == nil || e.State != conntrack.Established {
		t.Errorf("the loss of a copy left the original as %+v", e)
	}

	closed.close()
	reset.reset()
	awaitEnd(closed.key, b)
	awaitEnd(reset.key, b)
}

func TestAnUnverifiedResetEndsOnlyAFlowThatHasMoved(t *testing.T) {
	nodes := newNodes(t, 2)
	a, b := nodes[0], nodes[1]
	start(a, b)
	stayed, movedOn := a.connect(service, 0), a.connect(service, 0)
	b.awaitEntry(stayed.key)
	b.awaitEntry(movedOn.key)
	b.update(movedOn.key, carriedPackets)

	a.Run(t, "", "conntrack", "-U", "-d", service.Addr().String(), "--mark", fmt.Sprint(testMarks.Reset()))

	awaitEnd(movedOn.key, a, b)
	for _, n := range nodes {
		if e := n.entry(stayed.key); e == nil || e.Timeout < time.Hour {
			t.Errorf("%s holds the flow that stayed as %+v", n.peer.Name, e)
		}
	}

	a.update(stayed.key, conntrack.Update{Timeout: unackedTimeout})
	b.Resync()
	settle(b, a)
	if e := a.entry(stayed.key); e == nil || e.Timeout > unackedTimeout {
		t.Errorf("a full copy left the flow that stayed as %+v", e)
	}
}

func TestCopiesCarryTheWholeTranslation(t *testing.T) {
	nodes := newNodes(t, 2)
	a, b := nodes[0], nodes[1]
	f := sampleMessages()[3].flow
	f.key.Protocol, f.clientPort, f.lease, f.facts = model.TCP, 4321, time.Hour, proven
	a.create(f.entry(testMarks))
	start(a, b)

	if e := b.entry(f.key); e == nil || translationOf(e) != f.translation {
		t.Errorf("once synced, the copy of %+v is %+v", f, e)
	}
}

func TestIdleFlowsOutliveTheirEdgeAndEveryAgent(t *testing.T) {
	nodes := newNodes(t, 3)
	a, b, c := nodes[0], nodes[1], nodes[2]
	start(a, b)
	idle := a.connect(service, 0)
	before := b.awaitEntry(idle.key)

	a.stop()
	b.stop()
	start(b, c)

	if after := b.entry(idle.key); after == nil || after.ID != before.ID {
		t.Errorf("a restart changed the copy %+v into %+v", before, after)
	}
	if e := c.entry(idle.key); e == nil || e.Timeout < time.Hour {
		t.Errorf("an edge that joined later holds %+v", e)
	}
}

func TestAFlowThatEndsElsewhereEndsEverywhere(t *testing.T) {
	nodes := newNodes(t, 3)
	a, b, c := nodes[0], nodes[1], nodes[2]
	start(nodes...)
	watched, missed, halves, flushed := a.connect(service, 0), a.connect(service, 0), a.connect(service, 0), a.connect(service, 0)
	settle(a, b, c)

	b.update(watched.key, conntrack.Update{State: conntrack.TimeWait})
	awaitEnd(watched.key, a, c)

	// Each edge sees one direction, and so one FIN.
	b.update(halves.key, conntrack.Update{State: conntrack.FinWait, Flags: [2]conntrack.TCPFlags{0: conntrack.SentFirstFIN}})
	c.update(halves.key, conntrack.Update{State: conntrack.FinWait, Flags: [2]conntrack.TCPFlags{1: conntrack.SentFirstFIN}})
	awaitEnd(halves.key, a, b, c)

	// The first edge's entry going away is no end for a flow that has moved.
	b.update(flushed.key, carriedPackets)
	a.delete(flushed.key)
	a.awaitEntry(flushed.key)
	c.awaitEntry(flushed.key)

	a.stop()
	b.update(missed.key, conntrack.Update{State: conntrack.Closed})
	awaitEnd(missed.key, c)
	start(a)
	awaitEnd(missed.key, a, b, c)
}

func TestAFlowThatEndsElsewhereBeforeItsCopyComes(t *testing.T) {
	nodes := newNodes(t, 3)
	a, b, c := nodes[0], nodes[1], nodes[2]
	start(nodes...)
	// The entry that b holds on the tuple of a new connection through a.
	connectAfter := func(port uint16, flags conntrack.TCPFlags, closedFor time.Duration) conntrack.Tuple {
		key := conntrack.Tuple{Protocol: model.TCP, Source: netip.AddrPortFrom(client, port), Destination: service}
		e := (&flow{key: key, translation: translation{pod: pod, clientPort: port}, lease: timeWaitTimeout - closedFor, facts: proven}).entry(testMarks)
		e.State, e.Flags = conntrack.TimeWait, [2]conntrack.TCPFlags{flags, flags}
		b.create(e)
		return a.connect(service, port).key
	}
	const midStream, withHandshake = conntrack.SentACK | conntrack.Liberal, conntrack.SentACK | conntrack.WindowScale
	ended := connectAfter(20000, midStream, 0)
	reused := []conntrack.Tuple{connectAfter(20001, midStream, time.Minute), connectAfter(20002, withHandshake, 0)}
	settle(a, b, c)

	awaitEnd(ended, a, b, c)
	for _, key := range reused {
		for _, n := range nodes {
			if e := n.entry(key); e == nil || e.State != conntrack.Established {
				t.Errorf("%s holds the new connection from a reused port as %+v", n.peer.Name, e)
			}
		}
	}
}

func TestAFlowThatEndsWhileItsAgentIsDownIsNotBroughtBack(t *testing.T) {
	nodes := newNodes(t, 2)
	a, b := nodes[0], nodes[1]
	start(a, b)
	closed := a.connect(service, 0)
	b.awaitEntry(closed.key)
	a.stop()
	closed.close()

	start(a)

	awaitEnd(closed.key, a, b)
}

func TestAnEndThatNoSessionCarriedComesWithTheNextCopy(t *testing.T) {
	nodes := newNodes(t, 2)
	a, b := nodes[0], nodes[1]
	start(a, b)
	closed := a.connect(service, 0)
	b.awaitEntry(closed.key)
	b.Run(t, fmt.Sprintf("table ip fault { chain in { type filter hook input priority 0; tcp dport %d reject with tcp reset; }; }", testPort), "nft", "-f", "-")
	closed.close()
	a.await("it has seen the end", func() bool { return a.Status().Flows == 0 && len(a.Status().Peers) == 0 })

	b.Run(t, "", "nft", "delete table ip fault")

	awaitEnd(closed.key, b)
}

func TestAFlowThatIsFoundTwiceIsAnnouncedOnce(t *testing.T) {
	nodes := newNodes(t, 2)
	a, b := nodes[0], nodes[1]
	start(a, b)
	settle(a, b)
	before, conn := a.Status().Sent, a.connect(service, 0)

	a.calls <- func() { a.watch.young = append([]youngFlow{{key: conn.key}, {key: conn.key}}, a.watch.young...) }

	b.awaitEntry(conn.key)
	a.await("it has told of the flow", func() bool { return a.Status().Sent > before })
	if sent := a.Status().Sent - before; sent != 1 {
		t.Errorf("it sent %d messages", sent)
	}
}

func TestAMovedFlowIsNotTakenForUnacknowledged(t *testing.T) {
	nodes := newNodes(t, 2)
	a, b := nodes[0], nodes[1]
	start(a, b)
	conn := a.connect(service, 0)
	b.awaitEntry(conn.key)

	oneDirection := carriedPackets
	oneDirection.Timeout = time.Minute
	b.update(conn.key, oneDirection)

	b.await("the timeout is long again", func() bool { return b.entry(conn.key).Timeout > time.Hour })
}

func TestAReusedTupleFollowsTheNewConnection(t *testing.T) {
	nodes := newNodes(t, 2)
	a, b := nodes[0], nodes[1]
	start(a, b)
	old := a.connect(service, 20000)
	b.awaitEntry(old.key)

	// It ends and begins again while the first edge's agent is away.
	a.stop()
	old.reset()
	a.delete(old.key)
	reused := (&flow{key: old.key, translation: translation{pod: otherPod, clientPort: 20000}, lease: time.Hour, facts: proven}).entry(testMarks)
	reused.Flags = [2]conntrack.TCPFlags{conntrack.WindowScale | conntrack.SentACK}
	a.create(reused)
	start(a)

	b.await("the copy leads to the new pod", func() bool { e := b.entry(old.key); return e != nil && e.Reply.Source == otherPod })
	settle(b, a)
	if e := a.entry(old.key); e == nil || e.Reply.Source != otherPod || e.State != conntrack.Established {
		t.Errorf("the new connection's entry became %+v", e)
	}
}

func TestUDPLeasesFollowThePackets(t *testing.T) {
	nodes := newNodes(t, 2)
	a, b := nodes[0], nodes[1]
	f := flow{key: tuple(model.UDP, "198.51.100.1:53", service.String()), translation: translation{pod: pod, clientPort: 53}, lease: time.Minute, facts: proven}
	a.create(f.entry(testMarks))
	start(a, b)

	a.update(f.key, conntrack.Update{Timeout: 2 * time.Minute})
	b.await("the copy outlasts the original", func() bool { return b.entry(f.key).Timeout > 2*time.Minute })

	a.delete(f.key)
	awaitEnd(f.key, b)
}

func TestAFloodIsNotCopied(t *testing.T) {
	nodes := newNodes(t, 2)
	a, b := nodes[0], nodes[1]
	var halfOpen []*conntrack.Entry
	for port := range uint16(3 * maxUnproven) {
		key := conntrack.Tuple{Protocol: model.TCP, Source: netip.AddrPortFrom(client, port+1), Destination: service}
		e := (&flow{key: key, translation: translation{pod: pod, clientPort: port + 1}, lease: time.Minute}).entry(testMarks)
		e.State, e.Flags = conntrack.SynReceived, [2]conntrack.TCPFlags{}
		halfOpen = append(halfOpen, e)
	}
	a.create(halfOpen...)
	start(a, b)

	b.await("some handshakes are copied", func() bool { return b.Status().Flows >= maxUnproven })
	settle(a, b)
	b.await("the rest are not", func() bool { return b.Status().Flows == maxUnproven+1 })
}

func TestAnEdgeThatHostsThePodKeepsAShadow(t *testing.T) {
	nodes := newNodes(t, 2)
	a, b := nodes[0], nodes[1]
	b.desired.Local = func(address netip.Addr) bool { return address == pod.Addr() }
	tunnelled, direct := a.connect(service, 20000), b.connect(service, 20001)
	towardPod := func(c *connection) conntrack.Tuple {
		return translation{pod: pod, clientPort: c.key.Source.Port()}.towardPod(c.key)
	}
	b.create(&conntrack.Entry{
		Original: towardPod(tunnelled), Reply: towardPod(tunnelled).Reverse(), Mark: testMarks.Return(1),
		Status: conntrack.SeenReply | conntrack.Assured, State: conntrack.Established, Timeout: time.Hour,
	})
	start(a, b)

	for _, c := range []*connection{tunnelled, direct} {
		b.await("there is a shadow", func() bool { e := b.entry(towardPod(c)); return e != nil && isShadow(e) })
		if e := b.entry(towardPod(c).Reverse()); e == nil || e.Original != c.key {
			t.Errorf("the pod's replies match %+v", e)
		}
	}

	a.awaitEntry(direct.key)
	// A longer lease renews the shadow, which must still end with its flow.
	a.update(direct.key, carriedPackets)
	a.update(direct.key, conntrack.Update{Timeout: 10 * 24 * time.Hour})
	b.await("the lease is renewed", func() bool { return b.entry(direct.key).Timeout > 10*24*time.Hour })
	direct.close()
	b.await("the shadow is gone", func() bool { return b.entry(towardPod(direct)) == nil })

	b.stop()
	b.delete(tunnelled.key)
	b.desired = Desired{}
	start(b)
	b.await("the next agent removes the orphan", func() bool { return b.entry(towardPod(tunnelled)) == nil })
}

func TestAShadowKeepsThePortThatThePodKnows(t *testing.T) {
	nodes := newNodes(t, 2)
	a, b := nodes[0], nodes[1]
	b.desired.Local = func(address netip.Addr) bool { return address == pod.Addr() }
	conn := a.connect(service, 20000)
	towardPod, fromPod := tuple(model.TCP, "198.51.100.1:20000", pod.String()), tuple(model.TCP, pod.String(), "198.51.100.1:30000")
	b.create(&conntrack.Entry{
		Original: towardPod, Reply: fromPod, Mark: testMarks.Return(1),
		Status: conntrack.SeenReply | conntrack.Assured, State: conntrack.Established, Timeout: time.Hour,
	})
	start(a, b)
	b.awaitEntry(conn.key)
	b.stop()
	start(b)
	settle(b, a)

	if e := b.entry(conn.key); e == nil || e.Reply != fromPod {
		t.Errorf("the copy is %+v", e)
	}
	if e := b.entry(towardPod); e == nil || !isShadow(e) || e.Reply != fromPod {
		t.Errorf("the shadow is %+v", e)
	}
	if e := a.entry(conn.key); e == nil || e.Reply != towardPod.Reverse() {
		t.Errorf("the original became %+v", e)
	}
}

func TestOnlyFlowsToReplicatedAddressesAreInstalled(t *testing.T) {
	nodes := newNodes(t, 2)
	a, b := nodes[0], nodes[1]
	a.desired.Replicated = func(netip.Addr) bool { return true }
	start(a, b)
	early := a.connect(privateService, 0)

	b.await("it refuses the flow", func() bool { return b.Status().Refused > 0 })
	if e := b.entry(early.key); e != nil {
		t.Fatalf("installed %+v", e)
	}

	b.desired.Replicated = a.desired.Replicated
	b.Set(b.desired)
	b.awaitEntry(early.key)
}

func TestKeys(t *testing.T) {
	nodes := newNodes(t, 2)
	a, b := nodes[0], nodes[1]
	setKeys := func(n *node, keys ...[]byte) { n.desired.Keys = keys; n.Set(n.desired) }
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
	open := sampleMessages()[1]
	_, err := conn.Write(encode(message{kind: kindHello, hello: hello{node: a.peer.Name}}, open))
	a.must(err)

	b.await("it rejects the connection", func() bool { return b.Status().Rejected == 1 })
	if e := b.entry(open.key); e != nil {
		t.Errorf("installed %+v", e)
	}
}

func TestWorkersFeedPins(t *testing.T) {
	nodes := newNodes(t, 2)
	edge, worker := nodes[0], nodes[1]
	direct := func(address netip.Addr) bool { return address == directService.Addr() }
	edge.desired.Edges, edge.desired.Feeders, edge.desired.Direct = nil, []model.NodeName{worker.peer.Name}, direct
	worker.desired.Edge, worker.desired.Direct = false, direct
	early := worker.connect(directService, 0)
	start(worker, edge)

	pin := pinOf(early.key, worker.peer.Name.MAC())
	if !edge.hasPin(pin) {
		t.Errorf("the edge was synced without %+v", pin)
	}
	late, own := worker.connect(directService, 0), edge.connect(directService, 0)
	edge.await("later flows are pinned", func() bool {
		return edge.hasPin(pinOf(late.key, worker.peer.Name.MAC())) && edge.hasPin(pinOf(own.key, edge.peer.Name.MAC()))
	})

	edge.forgetPins()
	edge.Resync()
	edge.await("it is synced again", func() bool { return edge.Status().Synced })
	if !edge.hasPin(pin) {
		t.Errorf("a resync did not bring back %+v", pin)
	}
}

func TestQueueIsBounded(t *testing.T) {
	q := newQueue(make([]byte, 2*maxQueued))
	if !q.push(make([]byte, maxQueued)) || q.push([]byte{0}) {
		t.Error("the queue does not hold exactly its bound beside the full copy")
	}
	if q.take(); !q.push(make([]byte, maxQueued)) || q.push([]byte{0}) {
		t.Error("the queue does not hold exactly its bound after the full copy")
	}
}
