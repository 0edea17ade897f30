package replica

import (
	"time"

	"github.com/edgelb/edgelb/edge/conntrack"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/replica/transport"
)

// read asks for a flow's entries, with those on the pod's side if they may matter.
func (s *State) read(key conntrack.Tuple) *Read {
	r := &Read{Message: transport.Message{Flow: transport.Flow{Key: key}}}
	if rec := s.flows[key]; rec != nil && (rec.local || rec.attempts > 0) {
		r.Translation, r.podPort = rec.Translation, rec.podPort
	}
	s.do(r)
	return r
}

// receive has a message weighed against the kernel's entry of this moment, since the record may be a whole scan old.
func (s *State) receive(from *peer, m *transport.Message) {
	rec := s.flows[m.Key]
	same := rec != nil && rec.Translation == m.Translation
	if same && m.Kind == transport.Alive {
		rec.judged = rec.judged || rec.judge == from
		if rec.doubted {
			rec.installed = false
			s.vouch(m.Key, rec)
		}
	}
	if same && rec.installed && m.Generation == rec.generation && s.now+m.Lease <= rec.lease+slack &&
		(m.Kind == transport.Alive && rec.Has(m.Flags) || m.Kind == transport.Open && (m.Flags^rec.Flags)&sharedFlags == 0) {
		return // nothing new
	}
	r := &Read{Message: *m, from: from}
	if same && rec.local {
		r.podPort = rec.podPort
	} else if s.isLocal(m.Pod) {
		r.podPort = m.ClientPort
	}
	s.do(r)
}

// found settles between the record, the message if there is one, and the kernel.
func (s *State) found(f *Found) {
	key, rec, e, toPod := f.Key, s.flows[f.Key], f.Entries[0], f.Entries[1]
	if !s.isSteered(e) || e.Original != key {
		e = nil
	}
	var fromSecondary transport.Flags
	hasSecondary := rec != nil && toPod != nil && isSecondary(toPod) && toPod.Reply == rec.fromPod(key)
	if hasSecondary {
		fromSecondary = flagsOf(toPod) & transport.ClientClosed
	}
	if rec != nil && s.observe(key, rec, e, fromSecondary) == nil {
		s.do(f.Read) // again, since the entries have changed
		return
	}
	same := rec != nil && rec.Translation == f.Translation
	current := same && rec.generation <= f.Generation
	// The pod is here, and neither of the entries that carry the flow has seen an end.
	seenOpen := hasSecondary && rec.Has(transport.SawTraffic) && toPod.State == conntrack.Established && e != nil && e.State == conntrack.Established
	switch {
	case f.Kind == transport.Open && f.Lease > 0, f.Kind == transport.Alive && same:
		s.merge(f, rec, e)
	case f.Kind == transport.Ended && current && rec.judged:
		rec.generation = f.Generation
		s.doubt(key, rec)
	case f.Kind == transport.Ended && current && !seenOpen, f.Kind == transport.Dead && current:
		rec.generation = f.Generation
		s.end(key, rec, e)
	case f.Kind == transport.Gone && current && f.Has(transport.SawTraffic) && !rec.Has(transport.SawTraffic) && !rec.judged && !rec.local:
		// The original is gone, and no packet ever came here. A third edge may yet say that it carries the flow.
		s.end(key, rec, e)
		delete(s.ended, key)
	case f.Kind == transport.Ended && current,
		// Unused copies may get that message after this answer, so the answer must outrank it.
		f.Kind == transport.Gone && current && f.Has(transport.SawTraffic) && !rec.judged && e != nil && e.Timeout > slack:
		rec.generation = f.Generation
		s.vouch(key, rec)
	case (f.Kind == transport.Gone && rec != nil || f.Kind == transport.Ended && rec != nil && rec.generation > f.Generation) && e != nil && e.Timeout > slack:
		s.announce(transport.Open, key, rec) // the flow lives, so the sender gets its copy back
	case f.Kind != 0:
	case rec == nil && f.young && e != nil && isOpen(e) && s.shares(key) && (e.Status&conntrack.Assured != 0 || admit(&s.scan.unassured[key.Protocol])):
		rec = s.adopt(e)
		s.announce(transport.Open, key, rec)
		s.consult(key, rec)
	default:
		s.dropOrphan(f)
	}
	if rec = s.flows[key]; rec != nil {
		s.reconcile(f, rec, e)
	}
}

// merge takes in a flow that another edge has announced.
func (s *State) merge(f *Found, rec *record, e *conntrack.Entry) {
	same := rec != nil && rec.Translation == f.Translation
	switch {
	case rec == nil && f.Generation != 0 && f.Generation <= s.ended[f.Key].generation:
		f.Generation = s.ended[f.Key].generation
		s.broadcast(transport.Ended, f.Flow)
		return
	case rec == nil && f.podPort != 0 && (e == nil || !isOpen(e)) && !s.carries(f.Entries[1], f.ToPod(f.Key)) &&
		s.desired.Plan.Hosts(f.Key.Protocol, f.Key.Destination, f.Pod):
		s.broadcast(transport.Dead, f.Flow) // the pod is here, and nothing leads to it
		return
	case rec == nil && e != nil && f.Key.Protocol == model.UDP && translationOf(e) != f.Translation:
		return // it came before its copy and went to another pod, which is now its peer
	case rec == nil:
	case f.Generation > rec.generation,
		// Where the generation is unknown, only the entries tell two connections apart.
		same && f.Generation == 0 && f.Has(transport.SawTraffic) && isHandshake(f.Entries[1]),
		!same && f.Generation == rec.generation && !rec.Has(transport.SawTraffic):
		// The record goes, with all that it knew of the last connection. The entry stays if it fits.
		s.remove(f.Key, rec)
	case same && (f.Generation == 0 || f.Generation == rec.generation || f.Kind == transport.Alive):
		s.refresh(&f.Message, rec, e)
		return
	default:
		if f.Generation < rec.generation {
			s.announce(transport.Open, f.Key, rec)
		}
		return
	}
	flow := f.Flow
	flow.Flags &= sharedFlags
	if same && rec.generation != 0 && rec.Has(transport.SawTraffic) && !flow.Has(transport.Moved) {
		flow.Flags |= transport.Moved // the entry has the last connection's window, and will not show a move
		s.broadcast(transport.Open, flow)
	}
	s.consult(f.Key, s.add(&flow))
}

// refresh merges an update into the record and its entry.
func (s *State) refresh(m *transport.Message, rec *record, e *conntrack.Entry) {
	key, lease, verdict := m.Key, s.now+m.Lease, m.Kind == transport.Alive
	behind := !verdict && (m.Generation < rec.generation || rec.Flags&sharedFlags&^m.Flags != 0)
	longer := lease > rec.lease+slack
	if rec.Flags |= m.Flags & sharedFlags; rec.Has(bothClosed) {
		s.end(key, rec, e) // each of two edges saw one side close
		return
	}
	if longer {
		rec.lease = lease
	}
	switch {
	case !rec.installed || e == nil || isClosed(e):
	case lease > rec.deadline+slack && (!rec.reset || rec.judged) && e.State <= conntrack.Established:
		s.update(key, rec, e, lease)
	case statusFor(rec.Flags, key.Protocol)&^e.Status != 0:
		s.update(key, rec, e, s.now+e.Timeout)
	}
	if behind || verdict && longer && rec.Has(transport.SawTraffic) {
		s.announce(transport.Open, key, rec) // the second for edges of the first release
	}
}

// update writes the record's flags and a deadline to its entry, and notes the new timeout in e.
func (s *State) update(key conntrack.Tuple, rec *record, e *conntrack.Entry, deadline time.Duration) {
	rec.deadline, e.Timeout = deadline, deadline-s.now
	update := conntrack.Update{Timeout: max(e.Timeout, time.Second), Status: statusFor(rec.Flags, key.Protocol)}
	if key.Protocol == model.TCP {
		update.Flags = liberal
	}
	if e.State == conntrack.SynReceived && rec.Has(transport.Assured) {
		update.State = conntrack.Established // another node saw the handshake end
	}
	s.do(Update{key, update})
}
