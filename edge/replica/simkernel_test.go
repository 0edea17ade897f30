package replica

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/edgelb/edgelb/edge/conntrack"
	"github.com/edgelb/edgelb/edge/model"
)

const (
	simIdleTimeout = 15 * time.Minute
	simUDPTimeout  = 2 * time.Minute
)

// simKernel imitates as much of conntrack as the state machine can see. The lab's tests check the real one.
type simKernel struct {
	now     *time.Duration
	entries []*simEntry
	lastID  uint32
}

type simEntry struct {
	conntrack.Entry
	deadline time.Duration
	// packets counts those of its connection that it has seen. With fewer than all, its window is stale.
	packets int
}

type packetKind int

const (
	syn packetKind = iota
	synACK
	data
	fin
	rst
)

func compareTuples(a, b conntrack.Tuple) int {
	return cmp.Or(a.Source.Compare(b.Source), a.Destination.Compare(b.Destination), cmp.Compare(a.Protocol, b.Protocol))
}

func (k *simKernel) all() []*simEntry {
	k.entries = slices.DeleteFunc(k.entries, func(e *simEntry) bool { return e.deadline <= *k.now })
	return k.entries
}

func (k *simKernel) find(t conntrack.Tuple) *simEntry {
	for _, e := range k.entries {
		if (e.Original == t || e.Reply == t && e.ReplyZone == 0) && e.deadline > *k.now {
			return e
		}
	}
	return nil
}

func (k *simKernel) view(e *simEntry) *conntrack.Entry {
	if e == nil {
		return nil
	}
	e.Timeout = (e.deadline - *k.now).Truncate(time.Second)
	return new(e.Entry)
}

func (k *simKernel) create(e conntrack.Entry) *simEntry {
	if k.find(e.Original) != nil || e.ReplyZone == 0 && k.find(e.Reply) != nil {
		return nil
	}
	if e.Original.Protocol != model.TCP {
		e.State, e.Flags = 0, [2]conntrack.TCPFlags{}
	}
	k.lastID++
	e.ID = k.lastID
	k.entries = append(k.entries, &simEntry{Entry: e, deadline: *k.now + e.Timeout, packets: -1 << 30})
	return k.entries[len(k.entries)-1]
}

func (k *simKernel) update(u Update) {
	e := k.find(u.Tuple)
	if e == nil {
		return
	}
	if u.Timeout > 0 {
		e.deadline = *k.now + u.Timeout
	}
	e.Status, e.State = e.Status|u.Status, cmp.Or(u.State, e.State)
	e.Flags[0], e.Flags[1] = e.Flags[0]|u.Flags[0], e.Flags[1]|u.Flags[1]
}

func (k *simKernel) delete(id uint32) {
	k.entries = slices.DeleteFunc(k.entries, func(e *simEntry) bool { return e.ID == id })
}

// begin returns the entry that a flow's first packet matches or makes. A new one gets another port if its reply tuple is taken.
func (k *simKernel) begin(t conntrack.Tuple, pod netip.AddrPort, mark uint32) *simEntry {
	e := k.find(t)
	if e != nil && (e.State == conntrack.TimeWait || e.State == conntrack.Closed) {
		k.delete(e.ID)
		e = nil
	}
	for port := t.Source.Port(); e == nil; port += 10000 {
		reply := conntrack.Tuple{Protocol: t.Protocol, Source: pod, Destination: netip.AddrPortFrom(t.Source.Addr(), port)}
		e = k.create(conntrack.Entry{Original: t, Reply: reply, Mark: mark, State: conntrack.SynSent, Timeout: 30 * time.Second})
	}
	return e
}

// pass takes a connection's packet with this number through an entry. Side 0 is the client's.
func (k *simKernel) pass(e *simEntry, side int, kind packetKind, number int) {
	inWindow := e.packets == number
	e.packets++
	if side == 1 {
		e.Status |= conntrack.SeenReply
	}
	if hasSteerMark(&e.Entry, testMarks) {
		if e.Mark = testMarks.Steer(); kind == rst {
			e.Mark = testMarks.Reset()
		}
	}
	switch {
	case e.Original.Protocol == model.UDP:
		if number > 1 && e.Status&conntrack.SeenReply != 0 {
			e.Status |= conntrack.Assured
		}
		e.deadline = *k.now + simUDPTimeout
		return
	case kind == synACK:
		e.State, e.Flags, e.packets = conntrack.SynReceived, [2]conntrack.TCPFlags{conntrack.WindowScale, conntrack.WindowScale}, number+1
	case kind == syn, kind == synACK:
		return
	case kind == rst && (inWindow || e.Flags[1-side]&conntrack.SentACK == 0):
		e.State = conntrack.Closed
	case kind == fin && e.State == conntrack.Established:
		e.State = conntrack.FinWait
		e.Flags[side] |= conntrack.SentFirstFIN
	case kind == fin && e.State < conntrack.LastAck:
		e.State = conntrack.LastAck
	case kind == data && e.State == conntrack.SynReceived:
		e.State, e.Status = conntrack.Established, e.Status|conntrack.Assured
	case kind == data && (e.State == conntrack.FinWait || e.State == conntrack.LastAck):
		e.State++
	}
	if kind != rst && kind != synACK {
		e.Flags[side] |= conntrack.SentACK
	}
	timeout := map[conntrack.TCPState]time.Duration{conntrack.Closed: resetTimeout, conntrack.Established: simIdleTimeout}[e.State]
	if e.State == conntrack.Established && !inWindow {
		timeout = unackedTimeout
	}
	if e.Status&conntrack.FixedTimeout == 0 {
		e.deadline = *k.now + cmp.Or(timeout, time.Minute)
	}
}
