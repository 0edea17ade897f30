package replica

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/edgelb/edgelb/edge/conntrack"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/replica/transport"
)

var carriedPackets = conntrack.Update{Flags: [2]conntrack.TCPFlags{conntrack.SentACK}}

func TestACopyLivesAsLongAsItsFlow(t *testing.T) {
	nodes := newNodes(t, 2)
	a, b := nodes[0], nodes[1]
	start(a, b)
	short := a.connect(service, 0)
	short.close()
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
	if b.entry(private.key) != nil || b.entry(short.key) != nil {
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
	f := transport.Flow{Key: tuple(model.TCP, "[2001:db8::1]:1000", "[2001:db8:100::1]:53"), Lease: time.Hour, Flags: transport.Assured}
	f.Translation = transport.Translation{Pod: netip.MustParseAddrPort("[fd00::1]:53"), ClientPort: 4321, Offsets: conntrack.Offsets{
		Sequence: [2]conntrack.SequenceOffset{{Position: 1, Before: 2, After: 3}, {Position: 4, Before: 5, After: 6}},
		ISN:      7, FirstTimestamp: 8, Timestamp: 9,
	}}
	a.create(copyOf(f, testMarks))
	start(a, b)

	if e := b.entry(f.Key); e == nil || translationOf(e) != f.Translation {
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
	watched, halves, flushed := a.connect(service, 0), a.connect(service, 0), a.connect(service, 0)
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
}

func TestTheWorkerJudges(t *testing.T) {
	nodes := newNodes(t, 3)
	a, b, worker := nodes[0], nodes[1], nodes[2]
	hostPod(worker, false, a, b)
	// open leaves the entries of a flow that the first edge has seen begin, and no more.
	open := func(protocol model.Protocol, port uint16) conntrack.Tuple {
		f := flowTo(pod, protocol, port, time.Minute)
		entry := forwarded(f.Key, port)
		entry.Timeout = f.Lease
		worker.create(entry)
		a.create(copyOf(f, testMarks))
		return f.Key
	}
	closed := conntrack.Update{State: conntrack.TimeWait}
	ended, whileAway, beforeCopy := open(model.TCP, 1), open(model.TCP, 2), open(model.TCP, 3)
	busy, forged, flushed := open(model.UDP, 4), open(model.TCP, 5), open(model.TCP, 6)
	worker.update(toPod(beforeCopy), closed)
	start(a, b, worker)
	awaitEnd(beforeCopy, a, b)
	b.awaitEntry(flushed)
	settle(a, b)
	a.awaitScans()
	b.awaitScans()

	worker.update(toPod(ended), closed)
	worker.update(toPod(busy), conntrack.Update{Timeout: 10 * time.Minute})
	worker.delete(toPod(flushed))
	b.update(forged, conntrack.Update{State: conntrack.Closed, Timeout: resetTimeout})
	awaitEnd(ended, a, b)
	b.await("the worker has renewed the copy", func() bool { return b.entry(busy).Timeout > 10*time.Minute })
	b.await("the worker has overruled the reset", func() bool { e := b.entry(forged); return e != nil && isOpen(e) })
	worker.awaitScans()
	for _, key := range []conntrack.Tuple{forged, flushed} {
		if e := a.entry(key); e == nil || !isOpen(e) {
			t.Errorf("the live flow from %s is held as %+v", key.Source, e)
		}
	}

	for _, n := range nodes {
		n.stop()
	}
	worker.delete(toPod(whileAway))
	start(a, b, worker)
	awaitEnd(whileAway, a, b)
}

func TestACopyIsNotProlongedWithoutPackets(t *testing.T) {
	nodes := newNodes(t, 2)
	a, b := nodes[0], nodes[1]
	// The flow moved long ago, and its time is nearly up.
	f := flowTo(pod, model.TCP, 53, 3*time.Minute)
	a.create(copyOf(f, testMarks))
	start(a, b)
	a.awaitScans()
	a.work(func() { a.state.flows[f.Key].Flags |= transport.Moved | transport.SawTraffic })
	a.update(f.Key, carriedPackets)

	a.awaitScans()
	settle(a, b)

	for _, n := range nodes {
		if e := n.entry(f.Key); e == nil || e.Timeout > f.Lease {
			t.Errorf("%s holds %+v", n.peer.Name, e)
		}
	}
}

func TestAMovedFlowGetsTheConfiguredIdleTimeout(t *testing.T) {
	nodes := newNodes(t, 2)
	a, b := nodes[0], nodes[1]
	start(a, b)
	const idle = 1000 * time.Second
	for _, n := range nodes {
		n.Run(t, "", "sysctl", "-w", fmt.Sprint("net.netfilter.nf_conntrack_tcp_timeout_established=", idle.Seconds()))
	}
	conn := a.connect(service, 0)
	b.awaitEntry(conn.key)

	oneDirection := carriedPackets
	oneDirection.Timeout = time.Minute
	b.update(conn.key, oneDirection)

	b.await("the timeout is long again", func() bool { return b.entry(conn.key).Timeout > idle })
	if e := b.entry(conn.key); e.Timeout > idle*3/2 {
		t.Errorf("the timeout is %v", e.Timeout)
	}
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
	reused := copyOf(flowTo(otherPod, model.TCP, 20000, time.Hour), testMarks)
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
	f := flowTo(pod, model.UDP, 53, time.Minute)
	a.create(copyOf(f, testMarks))
	start(a, b)

	a.update(f.Key, conntrack.Update{Timeout: 2 * time.Minute})
	b.await("the copy outlasts the original", func() bool { return b.entry(f.Key).Timeout > 2*time.Minute })

	a.delete(f.Key)
	awaitEnd(f.Key, b)
}

func TestACopyToARemovedEndpointIsRefused(t *testing.T) {
	nodes := newNodes(t, 2)
	a, b := nodes[0], nodes[1]
	f := flowTo(pod, model.UDP, 53, time.Minute)
	a.create(copyOf(f, testMarks))
	start(a, b)

	b.plan.removed = pod
	b.set()
	awaitEnd(f.Key, b)
	b.Resync()
	b.await("it has a full copy again", func() bool { return b.Status().Synced })
	settle(a, b)
	if e := b.entry(f.Key); e != nil {
		t.Errorf("the copy came back: %+v", e)
	}

	// It may be this edge that is behind.
	b.plan.removed = otherPod
	b.set()
	b.awaitEntry(f.Key)
}

func TestAFloodIsNotCopied(t *testing.T) {
	nodes := newNodes(t, 2)
	a, b := nodes[0], nodes[1]
	var halfOpen []*conntrack.Entry
	for port := range uint16(3 * maxUnassured) {
		e := copyOf(flowTo(pod, model.TCP, port+1, time.Minute), testMarks)
		e.State, e.Status, e.Flags = conntrack.SynReceived, conntrack.SeenReply, [2]conntrack.TCPFlags{}
		halfOpen = append(halfOpen, e)
	}
	a.create(halfOpen...)
	start(a, b)

	b.await("some handshakes are copied", func() bool { return b.Status().Flows >= maxUnassured })
	settle(a, b)
	b.await("the rest are not", func() bool { return b.Status().Flows == maxUnassured+1 })
}

func TestAnEdgeThatHostsThePodKeepsASecondaryEntry(t *testing.T) {
	nodes := newNodes(t, 2)
	a, b := nodes[0], nodes[1]
	hostPod(b, true, a)
	tunnelled, direct := a.connect(service, 20000), b.connect(service, 20001)
	b.create(forwarded(tunnelled.key, 20000))
	start(a, b)

	for _, c := range []*connection{tunnelled, direct} {
		b.await("there is a secondary entry", func() bool { e := b.entry(toPod(c.key)); return e != nil && isSecondary(e) })
		if e := b.entry(toPod(c.key).Reverse()); e == nil || e.Original != c.key {
			t.Errorf("the pod's replies match %+v", e)
		}
	}

	a.awaitEntry(direct.key)
	// A longer lease renews the secondary entry, which must still end with its flow.
	a.update(direct.key, carriedPackets)
	a.update(direct.key, conntrack.Update{Timeout: 10 * 24 * time.Hour})
	b.await("the lease is renewed", func() bool { return b.entry(direct.key).Timeout > 10*24*time.Hour })
	direct.close()
	b.await("the secondary entry is gone", func() bool { return b.entry(toPod(direct.key)) == nil })

	b.stop()
	b.delete(tunnelled.key)
	b.desired.Edge = false
	start(b)
	b.await("the next agent removes the orphan", func() bool { return b.entry(toPod(tunnelled.key)) == nil })
}

func TestASecondaryEntryKeepsThePortThatThePodKnows(t *testing.T) {
	nodes := newNodes(t, 2)
	a, b := nodes[0], nodes[1]
	hostPod(b, true, a)
	conn := a.connect(service, 20000)
	entry := forwarded(conn.key, 30000)
	towardPod, fromPod := entry.Original, entry.Reply
	b.create(entry)
	start(a, b)
	b.awaitEntry(conn.key)
	b.stop()
	start(b)
	settle(b, a)

	if e := b.entry(conn.key); e == nil || e.Reply != fromPod {
		t.Errorf("the copy is %+v", e)
	}
	if e := b.entry(towardPod); e == nil || !isSecondary(e) || e.Reply != fromPod {
		t.Errorf("the secondary entry is %+v", e)
	}
	if e := a.entry(conn.key); e == nil || e.Reply != towardPod.Reverse() {
		t.Errorf("the original became %+v", e)
	}
}

func TestOnlyFlowsToReplicatedAddressesAreInstalled(t *testing.T) {
	nodes := newNodes(t, 2)
	a, b := nodes[0], nodes[1]
	a.plan.sharesAll = true
	early := a.connect(privateService, 0)
	start(a, b)

	if e := b.entry(early.key); e != nil {
		t.Fatalf("installed %+v", e)
	}

	b.plan.sharesAll = true
	b.set()
	b.awaitEntry(early.key)
}
