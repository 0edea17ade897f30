package replica

import (
	"time"

	"github.com/edgelb/edgelb/edge/conntrack"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/replica/transport"
)

const (
	// The kernel's default timeouts after a reset, after an orderly close, and with unacknowledged data.
	resetTimeout, timeWaitTimeout, unackedTimeout = 10 * time.Second, 2 * time.Minute, 5 * time.Minute
	// slack covers the rounding of timeouts to seconds.
	slack = 3 * time.Second

	bothClosed  = transport.ClientClosed | transport.PodClosed
	sharedFlags = transport.Assured | transport.Moved | bothClosed
)

// liberal turns off the window checks. An edge that sees only part of a flow
// holds a stale window, and would call the rest of it invalid.
var liberal = [2]conntrack.TCPFlags{conntrack.Liberal, conntrack.Liberal}

func translationOf(e *conntrack.Entry) transport.Translation {
	return transport.Translation{Pod: e.Reply.Source, ClientPort: e.Reply.Destination.Port(), Offsets: e.Offsets}
}

// flagsOf returns what an entry shows by itself, so a restarted agent knows it too.
func flagsOf(e *conntrack.Entry) (f transport.Flags) {
	if e.Status&conntrack.Assured != 0 {
		f |= transport.Assured
	}
	if either := e.Flags[0] | e.Flags[1]; either&conntrack.SentACK != 0 {
		f |= transport.SawTraffic
		if either&conntrack.WindowScale == 0 {
			f |= transport.Moved // this entry never saw the handshake
		}
	}
	for side, closed := range [...]transport.Flags{transport.ClientClosed, transport.PodClosed} {
		if e.Flags[side]&conntrack.SentFirstFIN != 0 {
			f |= closed
		}
	}
	return f
}

// statusFor never calls a UDP flow answered before it is: network policy takes such an entry on trust.
func statusFor(f transport.Flags, protocol model.Protocol) conntrack.Status {
	if f.Has(transport.Assured) {
		return conntrack.SeenReply | conntrack.Assured
	} else if protocol == model.TCP {
		return conntrack.SeenReply
	}
	return 0
}

func copyOf(f transport.Flow, marks model.Marks) *conntrack.Entry {
	return &conntrack.Entry{
		Original: f.Key, Reply: f.ToPod(f.Key).Reverse(), Mark: marks.Owned(marks.Steer()), Offsets: f.Offsets,
		Timeout: f.Lease, Status: statusFor(f.Flags, f.Key.Protocol), Flags: liberal, State: conntrack.Established,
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

// isSteered reports whether e is an edge's entry for a DNAT flow.
func (s *State) isSteered(e *conntrack.Entry) bool {
	return e != nil && hasSteerMark(e, s.marks) && e.OriginalZone == 0 && e.ReplyZone == 0
}

// isDirect reports whether e is the entry of a Direct flow to a pod on this node.
func (s *State) isDirect(e *conntrack.Entry) bool {
	return e != nil && e.Mark&s.marks.All() == s.marks.Keep() && e.OriginalZone == 0 && s.desired.Plan.HostsDirect(e.Original.Destination.Addr())
}

func (s *State) isPinnable(e *conntrack.Entry) bool {
	return s.isDirect(e) && (isOpen(e) || e.Original.Protocol == model.SCTP && e.Status&conntrack.Assured != 0)
}

// isForwarded reports whether e takes packets that another edge has translated to this tuple.
func (s *State) isForwarded(e *conntrack.Entry, toPod conntrack.Tuple) bool {
	return e != nil && e.Original == toPod && e.Reply.Source == toPod.Destination && e.Mark&s.marks.All() != 0 && e.Mark&s.marks.All() < s.marks.Steer()
}
