package replica

import (
	"time"

	"github.com/edgelb/edgelb/edge/conntrack"
	"github.com/edgelb/edgelb/edge/replica/transport"
)

type hostedID struct {
	key conntrack.Tuple
	transport.Translation
}

// hostedFlow is a flow to a pod on this worker, about which an edge has asked.
type hostedFlow struct {
	generation transport.Generation
	assured    transport.Flags
	// lease is the shortest that an edge may know, and deadline the entry's.
	lease, deadline time.Duration
	// An entry that is missing before keepUntil was flushed, and the flow's next packet will make it again.
	keepUntil time.Duration
}

// leaseFor returns a lease half again as long as needed, so that a busy flow
// takes a message only once in half a timeout, and survives an agent's restart.
func (s *State) leaseFor(deadline time.Duration) time.Duration { return s.now + (deadline-s.now)*3/2 }

// judge gives the verdict on a flow from the worker's entry, which sees both directions.
func (s *State) judge(r *Read, e *conntrack.Entry) {
	id := hostedID{r.Key, r.Translation}
	h, known := s.hosted[id]
	if !known && (r.from == nil || e == nil && !s.desired.Plan.Hosts(r.Key.Protocol, r.Key.Destination, r.Pod) || e != nil && isSecondary(e)) {
		return // it cannot tell, so the edges go on judging
	}
	if r.from != nil {
		h.generation = max(h.generation, r.Generation)
		if lease := s.now + r.Lease; !known || lease < h.lease {
			h.lease = lease
		}
	}
	wasAssured := h.assured | r.Flags&transport.Assured
	verdict := transport.Flow{Key: r.Key, Translation: r.Translation, Generation: h.generation}
	switch {
	case e != nil && !isClosed(e):
		h.deadline, h.keepUntil, h.assured = s.now+e.Timeout, s.now+min(e.Timeout, resetTimeout)-slack, flagsOf(e)&transport.Assured
	case e == nil && known && s.now < h.keepUntil && r.Kind != transport.Ended:
		h.keepUntil = h.deadline
	default:
		delete(s.hosted, id)
		s.broadcast(transport.Dead, verdict)
		return
	}
	renew := h.deadline > h.lease+slack
	if renew {
		h.lease = s.leaseFor(h.deadline)
	}
	s.hosted[id] = h
	verdict.Lease, verdict.Flags = h.lease-s.now, h.assured
	if renew || h.assured > wasAssured {
		s.broadcast(transport.Alive, verdict)
	} else if r.from != nil {
		s.send(r.from, transport.Alive, verdict)
	}
}
