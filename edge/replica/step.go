package replica

import (
	"time"

	"github.com/edgelb/edgelb/edge/conntrack"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/pins"
	"github.com/edgelb/edgelb/edge/replica/transport"
)

// Step applies an event. The actions are valid until the next call. They must be done in
// order, but that a Read may wait for later writes, and Sends and Pins for the end of the work.
func (s *State) Step(now time.Time, e Event) []Action {
	clear(s.actions)
	s.now, s.actions = now.Sub(s.start), s.actions[:0]
	s.clock = transport.Generation(now.UnixMilli())
	e.apply(s)
	return s.actions
}

// Event is something that has happened to a node.
type Event interface{ apply(*State) }

// The events.
type (
	// Configured sets the node's part. With Resync it waits for new full copies.
	Configured struct {
		Desired
		Resync bool
	}
	// Tick lets time pass, and names the edges that TCP does not reach.
	Tick struct{ Unreachable []model.NodeName }

	// Opened and Closed frame a session.
	Opened transport.Link
	Closed transport.Link
	// Received holds a session's next messages.
	Received struct {
		transport.Link
		Messages []transport.Message
	}

	// ScanStarted and ScanEnded frame a listing of the kernel's entries. With Adopt it
	// has all of them, else those with an edge's or a Direct flow's mark.
	ScanStarted struct {
		Adopt bool
		// IdleTimeout is the kernel's for established connections.
		IdleTimeout time.Duration
	}
	Listed    struct{ *conntrack.Entry }
	ScanEnded struct{}
	// Created is an entry that a packet has just made.
	Created struct{ *conntrack.Entry }
	// Found answers a Read with the entry that each of its tuples matches, or nil.
	Found struct {
		*Read
		Entries [3]*conntrack.Entry
	}
	// Refused says that the kernel did not take a Create.
	Refused Create
)

// Action is something for the node to do.
type Action interface{ queue(*Replicator) }

// The actions.
type (
	// Read looks up a flow's entries. It must see the writes that answered any earlier Read of its Key.
	Read struct {
		// Message has no Kind unless one waits for the answer.
		transport.Message
		from *peer
		// podPort is the client's port in the pod's replies, or zero if the pod's side is of no interest.
		podPort uint16
		// young marks a flow that may now be shared, and hosted one that this node judges.
		young, hosted bool
	}
	// Create adds one of the entries of the flow Key.
	Create struct {
		Key conntrack.Tuple
		*conntrack.Entry
	}
	// Update changes the entry with this Tuple.
	Update struct {
		conntrack.Tuple
		conntrack.Update
	}
	// Delete removes an entry, unless another has taken its place.
	Delete struct{ conntrack.Entry }

	// Send queues encoded messages on a session.
	Send struct {
		To   transport.Link
		Data []byte
	}
	// Disconnect ends a session, so that the next begins with a full copy.
	Disconnect transport.Link
	// Pins are changes to the pins that lead to Node.
	Pins struct {
		Node    model.NodeName
		Changes []pins.Change
	}
)

// Tuples returns those of a packet from the client, of one that an edge has
// translated, and of the pod's reply. A zero one is not to be looked up.
func (r *Read) Tuples() (tuples [3]conntrack.Tuple) {
	if r.hosted {
		tuples[1] = r.ToPod(r.Key)
		return tuples
	}
	tuples[0] = r.Key
	if r.podPort != 0 {
		tuples[1], tuples[2] = r.ToPod(r.Key), transport.Translation{Pod: r.Pod, ClientPort: r.podPort}.ToPod(r.Key).Reverse()
	}
	return tuples
}
