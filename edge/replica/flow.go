package replica

import (
	"net/netip"
	"time"

	"github.com/edgelb/edgelb/edge/conntrack"
	"github.com/edgelb/edgelb/edge/model"
)

// flow is what the edges tell each other about one connection.
type flow struct {
	// key runs from the client to the service address.
	key conntrack.Tuple
	translation
	born birth
	// lease is how long a copy should live without packets or news.
	lease time.Duration
	facts
}

// translation is what an edge does to a flow's packets.
type translation struct {
	pod netip.AddrPort
	// clientPort is the port that the pod sees. It differs from the client's
	// own where two flows would otherwise look alike to the pod.
	clientPort uint16
	offsets    conntrack.Offsets
}

// birth tells apart connections that used the same tuple. It is the Unix time
// in milliseconds at which an edge first shared the flow, or zero if that was
// before the agent started.
type birth int64

// facts about a flow only ever become true.
type facts uint8

const (
	// proven is the kernel's "assured": a finished handshake, or a UDP exchange that lasted.
	proven facts = 1 << iota
	// moved says that an edge other than the first has carried the flow.
	moved
	clientClosed
	podClosed
	// carried says that the speaker's own entry has seen packets. It is not passed on.
	carried

	bothClosed  = clientClosed | podClosed
	sharedFacts = proven | moved | bothClosed
)

func (f facts) has(all facts) bool { return f&all == all }

func translationOf(e *conntrack.Entry) translation {
	return translation{pod: e.Reply.Source, clientPort: e.Reply.Destination.Port(), offsets: e.Offsets}
}

// factsOf returns what an entry shows by itself, so a restarted agent knows it too.
func factsOf(e *conntrack.Entry) (f facts) {
	if e.Status&conntrack.Assured != 0 {
		f |= proven
	}
	if either := e.Flags[0] | e.Flags[1]; either&conntrack.SentACK != 0 {
		f |= carried
		if either&conntrack.WindowScale == 0 {
			f |= moved // this entry never saw the handshake
		}
	}
	if e.Flags[0]&conntrack.SentFirstFIN != 0 {
		f |= clientClosed
	}
	if e.Flags[1]&conntrack.SentFirstFIN != 0 {
		f |= podClosed
	}
	return f
}

// towardPod returns the tuple of a translated packet from the client.
func (t translation) towardPod(key conntrack.Tuple) conntrack.Tuple {
	return conntrack.Tuple{Protocol: key.Protocol, Source: netip.AddrPortFrom(key.Source.Addr(), t.clientPort), Destination: t.pod}
}

// liberal turns off the window checks. An edge that sees only part of a flow
// holds a stale window, and would call the rest of it invalid.
var liberal = [2]conntrack.TCPFlags{conntrack.Liberal, conntrack.Liberal}

// update returns the change that makes an entry agree with the facts.
func (f facts) update(protocol model.Protocol, timeout time.Duration) conntrack.Update {
	update := conntrack.Update{Timeout: timeout}
	if f.has(proven) {
		update.Status = conntrack.SeenReply | conntrack.Assured
	}
	if protocol != model.TCP {
		return update
	}
	update.Status |= conntrack.SeenReply
	update.Flags = liberal
	for side, closed := range [...]facts{clientClosed, podClosed} {
		if f.has(closed) {
			update.State = conntrack.CloseWait
			update.Flags[side] |= conntrack.SentFirstFIN
		}
	}
	return update
}

// entry returns the copy of a flow.
func (f *flow) entry(marks model.Marks) *conntrack.Entry {
	update := f.update(f.key.Protocol, f.lease)
	return &conntrack.Entry{
		Original: f.key, Reply: f.towardPod(f.key).Reverse(), Mark: marks.Owned(marks.Steer()), Offsets: f.offsets,
		Timeout: update.Timeout, Status: update.Status, Flags: update.Flags,
		State: max(update.State, conntrack.Established),
	}
}

func hasSteerMark(e *conntrack.Entry, marks model.Marks) bool {
	mark := e.Mark & marks.All()
	return mark == marks.Steer() || mark == marks.Reset()
}

// isClosed reports whether a TCP connection was reset, or closed from both sides.
func isClosed(e *conntrack.Entry) bool {
	return e.State >= conntrack.LastAck && e.State <= conntrack.Closed
}

// closedBy dates a closed entry, at most a second late, by what is left of the kernel's default timeout for its state.
func closedBy(e *conntrack.Entry) birth {
	full := timeWaitTimeout
	switch e.State {
	case conntrack.Closed:
		full = resetTimeout
	case conntrack.LastAck:
		full = lastACKTimeout
	}
	return birth(time.Now().Add(min(e.Timeout+time.Second-full, 0)).UnixMilli())
}

// isOpen reports whether an entry stands for a flow that another edge could carry on.
func isOpen(e *conntrack.Entry) bool {
	if e.Original.Protocol == model.TCP {
		return e.Status&conntrack.SeenReply != 0 && e.State >= conntrack.SynReceived && e.State <= conntrack.CloseWait
	}
	return e.Original.Protocol == model.UDP
}

// isFresh reports whether a TCP entry began with a SYN and was never shared.
func isFresh(e *conntrack.Entry) bool {
	return e.Original.Protocol == model.TCP && e.Flags[0]&conntrack.Liberal == 0
}
