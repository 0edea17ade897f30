package replica

import (
	"slices"
	"time"

	"github.com/edgelb/edgelb/edge/conntrack"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/replica/transport"
)

const (
	// A copy that the kernel refuses is tried again: at once, since a packet may have taken its
	// place; then after minAge, since another flow's end may be on its way; then with each scan.
	quickAttempts, slowAttempts = 4, 30

	// An edge that hosts a flow's pod may get the flow in two forms: from the router, or already
	// translated from another edge. Both have the same reply tuple, and the kernel allows one entry
	// for a tuple. So the copy takes the replies, which leave straight for the client, and a secondary
	// entry takes the translated packets. Its reply direction lies in a zone that no packet is in.
	secondaryZone = 0xed6e
	// secondaryTimeout is near the longest that every kernel takes. It is fixed, so a renewal replaces the entry.
	secondaryTimeout = 20 * 24 * time.Hour
)

func isSecondary(e *conntrack.Entry) bool { return e.ReplyZone == secondaryZone && e.OriginalZone == 0 }

// isHandshake reports whether e belongs to a connection that has begun and that no copy stands for yet.
func isHandshake(e *conntrack.Entry) bool { return e != nil && isFresh(e) && !isClosed(e) }

// carries reports whether e takes a live flow from another edge to a local pod.
// What dropOrphan leaves is closed, but may have had a new connection pass.
func (s *State) carries(e *conntrack.Entry, toPod conntrack.Tuple) bool {
	return s.isForwarded(e, toPod) &&
		(!isClosed(e) || e.State == conntrack.TimeWait && !isFresh(e) && !isSecondary(e) && flagsOf(e).Has(transport.SawTraffic))
}

// isShort reports whether packets have cut an entry's timeout below what the flow may need when it idles.
func (s *State) isShort(rec *record, e *conntrack.Entry) bool {
	return e.State == conntrack.Established && (rec.judged || rec.Has(transport.Moved) && !rec.reset) &&
		e.Timeout < min(rec.lease-s.now-slack, unackedTimeout-time.Minute)
}

// isExpiring reports whether a UDP entry has only a few scans left. Its secondary entry
// must not outlive it, or a request would reach the pod and nothing would take the reply.
func isExpiring(e *conntrack.Entry) bool {
	return e.Original.Protocol == model.UDP && e.Timeout <= 5*minScan
}

// reconcile makes the kernel's entries agree with the record.
func (s *State) reconcile(f *Found, rec *record, e *conntrack.Entry) {
	key, toPod := f.Key, f.Entries[1]
	if f.podPort == 0 || f.Translation != rec.Translation {
		toPod = nil
	} else if s.carries(toPod, rec.ToPod(key)) && !rec.installed && (e == nil || isHandshake(toPod) || isSecondary(toPod)) {
		// The port may have been changed once more on arrival, and the pod knows only that one.
		rec.local, rec.podPort = true, toPod.Reply.Destination.Port()
	}
	switch {
	case (rec.local || rec.attempts > 0) && (f.Translation != rec.Translation || f.podPort != rec.podPort):
		s.read(key)
	case !rec.installed:
		s.install(f, rec, e)
	case e != nil && !isClosed(e):
		if toPod != nil && isSecondary(toPod) && toPod.State == conntrack.Closed {
			// A reset came through another edge. Nothing here can verify it, so only the pod's packets keep the flow.
			if rec.deadline > s.now+unackedTimeout+slack {
				s.update(key, rec, e, s.now+unackedTimeout)
			}
		} else if s.isShort(rec, e) {
			s.update(key, rec, e, rec.lease)
		}
		life := rec.lease - s.now
		if isExpiring(e) {
			life = e.Timeout
		}
		if rec.local && life != 0 {
			s.keepSecondary(key, rec, toPod, life)
		}
	}
}

func (s *State) install(f *Found, rec *record, e *conntrack.Entry) {
	key, toPod, fromPod := f.Key, rec.ToPod(f.Key), rec.fromPod(f.Key)
	wanted := s.shares(key) && s.desired.Plan.Serves(key.Protocol, key.Destination, rec.Pod)
	switch first := f.Entries[0]; {
	case rec.lease <= s.now, first != nil && first.Original == key && isHandshake(first), e != nil && !wanted:
		s.remove(key, rec) // a newer flow has the tuple, and will be shared in its turn
		return
	case !wanted:
		return
	case e != nil && rec.describes(e) && !isClosed(e) && e.Mark&s.marks.All() != s.marks.Reset() && flagsOf(e)&bothClosed&^rec.Flags == 0:
		// The flow came before its copy, and the shared hash picked the same pod.
		rec.installed = true
		s.update(key, rec, e, max(rec.lease, s.now+e.Timeout))
		s.reconcile(f, rec, e)
		return
	}
	// What is in the way may go if it is this very flow, is closed, was never answered, or is a reply taken for a flow's start.
	if slices.ContainsFunc(f.Entries[:], func(e *conntrack.Entry) bool {
		return e != nil && e.Original != key && !s.isForwarded(e, toPod) && e.Original != fromPod && !isClosed(e) &&
			(key.Protocol != model.TCP || e.Status&conntrack.SeenReply != 0)
	}) {
		s.retry(key, rec, quickAttempts)
		return
	}
	for _, e := range f.Entries {
		if e != nil {
			s.do(Delete{*e})
		}
	}
	if rec.local {
		s.keepSecondary(key, rec, nil, rec.lease-s.now)
	}
	entry := copyOf(s.flowOf(key, rec), s.marks)
	entry.Reply = fromPod
	s.do(Create{key, entry})
	rec.installed, rec.deadline, rec.reset = true, rec.lease, false
}

func (e Refused) apply(s *State) {
	if rec := s.flows[e.Key]; rec != nil {
		rec.installed = rec.installed && isSecondary(e.Entry)
		s.retry(e.Key, rec, 0)
	}
}

func (s *State) retry(key conntrack.Tuple, rec *record, atLeast uint8) {
	switch rec.attempts = min(max(rec.attempts+1, atLeast), slowAttempts); {
	case rec.attempts < quickAttempts:
		s.read(key)
	case rec.attempts < slowAttempts:
		s.later(key)
	}
}

// keepSecondary makes or renews the secondary entry, given the entry e that has its tuple.
func (s *State) keepSecondary(key conntrack.Tuple, rec *record, e *conntrack.Entry, life time.Duration) {
	want := &conntrack.Entry{
		Original: rec.ToPod(key), Reply: rec.fromPod(key), ReplyZone: secondaryZone, State: conntrack.Established, Flags: liberal,
		// Any edge's id will do: the first packet sets it, and no reply reads it.
		Mark: s.marks.Owned(s.marks.Return(1)), Timeout: max(life, time.Second), Status: statusFor(rec.Flags, key.Protocol),
	}
	switch ours := e != nil && isSecondary(e) && e.Reply == want.Reply; {
	case !ours && e != nil && (isSecondary(e) || isHandshake(e)):
		return // another connection depends on that entry
	case ours && key.Protocol != model.TCP:
		s.do(Update{want.Original, conntrack.Update{Timeout: want.Timeout, Status: want.Status}})
		return
	case ours && e.Timeout > min(want.Timeout, secondaryTimeout/2):
		return // even if it is closed: then a SYN replaces it, and the new connection does not pass unseen
	case key.Protocol == model.TCP:
		// It sees one direction, and would time out as unacknowledged.
		want.Status, want.Timeout = want.Status|conntrack.Assured|conntrack.FixedTimeout, secondaryTimeout
	}
	if e != nil {
		s.do(Delete{*e})
	}
	s.do(Create{key, want})
}

// dropOrphan deletes a secondary entry whose replies no shared flow would take.
func (s *State) dropOrphan(f *Found) {
	e, replies := f.Entries[1], f.Entries[2]
	if e == nil || !isSecondary(e) || e.Reply != f.Tuples()[2] || s.isSteered(replies) && isOpen(replies) && !isFresh(replies) {
		return
	}
	s.do(Delete{*e})
	if e.Original.Protocol != model.TCP {
		return
	}
	if s.isSteered(replies) && isClosed(replies) {
		s.do(Delete{*replies})
	}
	// The client may have reused its port already, and the edge that took that SYN accepts
	// nothing more until it has seen the pod's answer. A closed entry leads the answer there.
	s.do(Create{Entry: &conntrack.Entry{
		Original: e.Original, Reply: e.Reply, Mark: e.Mark, Timeout: resetTimeout, Status: conntrack.SeenReply,
		State: conntrack.TimeWait, Flags: [2]conntrack.TCPFlags{conntrack.Liberal | conntrack.SentFirstFIN, conntrack.Liberal},
	}})
}

// adoptSecondaries gives each adopted flow the port by which other edges know it, and has the rest checked for orphans.
func (s *State) adoptSecondaries() {
	for key, rec := range s.flows {
		if len(s.scan.secondaries) == 0 {
			break
		} else if e, found := s.scan.secondaries[rec.fromPod(key)]; found && rec.generation == 0 {
			rec.ClientPort, rec.local = e.Original.Source.Port(), true
			delete(s.scan.secondaries, e.Reply)
		} else if found && isClosed(&e) {
			s.do(Delete{e}) // it is the last connection's
		}
	}
	for fromPod, e := range s.scan.secondaries {
		flow := transport.Flow{Key: e.Original, Translation: transport.Translation{Pod: e.Original.Destination, ClientPort: e.Original.Source.Port()}}
		s.do(&Read{Message: transport.Message{Flow: flow}, podPort: fromPod.Destination.Port()})
	}
	s.scan.secondaries = nil
}
