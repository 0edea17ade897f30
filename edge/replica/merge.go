package replica

import (
	"time"

	"github.com/edgelb/edgelb/edge/conntrack"
	"github.com/edgelb/edgelb/edge/model"
)

const (
	// lingering lets the last packets of an ended connection through an edge that carries it.
	lingering = 2 * time.Second
	// copyDelay is how long after a flow's start its first copy is still expected.
	copyDelay = 10 * time.Second
)

func (r *Replicator) receiveFlows(messages []message) error {
	if len(messages) == 0 {
		return nil
	}
	if err := r.adopt(); err != nil {
		return err
	}
	return r.table.merge(messages)
}

// merge applies other edges' messages. Each is judged against the kernel's
// entry of this moment, since the record may be a whole sweep old.
func (t *table) merge(messages []message) error {
	for len(messages) > 0 {
		// A second message about one flow must see what the first did.
		var keys []conntrack.Tuple
		taken := make(map[conntrack.Tuple]bool, len(messages))
		for len(keys) < len(messages) && !taken[messages[len(keys)].key] {
			key := messages[len(keys)].key
			taken[key], keys = true, append(keys, key)
		}
		if err := t.lookUp(keys, func(i int, e *conntrack.Entry) { t.mergeOne(&messages[i], e) }); err != nil {
			return err
		}
		if err := t.flush(); err != nil {
			return err
		}
		messages = messages[len(keys):]
	}
	return nil
}

func (t *table) mergeOne(m *message, e *conntrack.Entry) {
	var rec *record
	if e != nil && e.Original == m.key && t.r.isSteered(e) {
		rec = t.observe(e)
	} else if lost := t.flows[m.key]; lost != nil {
		t.remove(m.key, lost)
	}
	if m.kind == kindOpen {
		t.mergeOpen(&m.flow, e, rec)
		return
	}
	t.cancelDeferred(&m.flow)
	same := rec != nil && rec.translation == m.translation && rec.born <= m.born
	switch {
	case m.kind == kindEnded && same:
		rec.born = m.born
		t.retire(e, rec)
	case m.kind == kindEnded && rec == nil:
		t.ended.add(m.key, m.born)
	case rec == nil:
	case same && m.has(carried) && !rec.has(carried):
		// The original is gone, and no packet ever came here.
		t.remove(m.key, rec)
		t.batch.Delete(e)
	case m.kind == kindGone && e.Timeout > timeoutSlack:
		t.tell(kindOpen, m.key, rec) // the flow lives, so the sender gets its copy back
	}
}

// retire takes an ended connection out of the kernel.
func (t *table) retire(e *conntrack.Entry, rec *record) {
	t.end(e.Original, rec)
	if !rec.has(carried) || rec.shadowed || rec.offsets != (conntrack.Offsets{}) {
		t.batch.Delete(e)
		return
	}
	// In this state a SYN starts a new entry at once.
	t.batch.Update(e.Original, conntrack.Update{
		Timeout: lingering, State: conntrack.TimeWait, Flags: [2]conntrack.TCPFlags{conntrack.SentFirstFIN},
	})
}

func (t *table) mergeOpen(f *flow, e *conntrack.Entry, rec *record) {
	switch {
	case f.lease <= 0:
	case rec != nil:
		t.mergeKnown(f, e, rec)
	case f.born <= t.ended.bornOf(f.key):
		ended := *f
		ended.born = t.ended.bornOf(f.key)
		t.tellEnded(ended)
	case e == nil:
		t.install(f)
	case t.endedBeforeCopy(f, e):
		t.ended.add(f.key, f.born)
		t.tellEnded(*f)
	case e.Original != f.key || isFresh(e) && !isClosed(e):
		// A newer connection has the tuple. It will be shared in its turn.
	case t.r.isSteered(e) && !isClosed(e) && translationOf(e) == f.translation:
		// The flow came before its copy, and the shared hash picked the same pod.
		t.refresh(f, e, t.track(e, f.born))
	case t.r.isSteered(e) && f.key.Protocol == model.UDP:
		// It came before its copy and went to another pod, which is now its peer.
	default:
		t.batch.Delete(e)
		t.install(f)
	}
}

// endedBeforeCopy reports whether a young flow moved here and closed, which its first edge cannot know.
// An earlier connection on the tuple has shown its handshake here, or left a tombstone, or is long over.
func (t *table) endedBeforeCopy(f *flow, e *conntrack.Entry) bool {
	return e.Original == f.key && t.r.isSteered(e) && isClosed(e) && translationOf(e) == f.translation &&
		!isFresh(e) && factsOf(e).has(moved) && t.ended.bornOf(f.key) < 0 && closedBy(e) > birth(time.Now().Add(-copyDelay).UnixMilli())
}

// mergeKnown settles between the local flow and an announced one with the same tuple.
func (t *table) mergeKnown(f *flow, e *conntrack.Entry, rec *record) {
	sameWay := rec.translation == f.translation
	// Where a birth is unknown, only the translation tells two connections apart.
	comparable := f.born != 0 && rec.born != 0
	switch {
	case sameWay && (!comparable || f.born == rec.born || (f.facts|rec.facts)&bothClosed == 0):
		t.refresh(f, e, rec)
	case f.born > rec.born, f.born == rec.born && !rec.has(carried):
		t.remove(f.key, rec)
		t.batch.Delete(e)
		t.install(f)
	case f.born < rec.born:
		t.tell(kindOpen, f.key, rec)
	}
}

// refresh merges news of a flow into its record and its entry.
func (t *table) refresh(f *flow, e *conntrack.Entry, rec *record) {
	t.ended.forget(f.key)
	behind := f.born < rec.born || rec.facts&sharedFacts&^f.facts != 0
	rec.born = max(rec.born, f.born)
	news := t.learn(f.key, rec, f.facts&sharedFacts)
	if rec.has(bothClosed) {
		t.retire(e, rec) // each of two edges saw one side close
		return
	}
	lease := t.now() + f.lease
	closing := news && rec.facts&bothClosed != 0
	// A sender that has missed a FIN still gives the lease of an open connection.
	current := rec.facts&bothClosed&^f.facts == 0
	if current && lease > rec.lease || closing {
		rec.lease = lease
	}
	var timeout time.Duration
	if closing || current && lease > rec.deadline+timeoutSlack && !rec.reset {
		timeout, rec.deadline = f.lease, lease
		t.renewShadow(f.key, rec)
	}
	if news || timeout > 0 || e.Status&conntrack.SeenReply == 0 {
		update := rec.update(f.key.Protocol, timeout)
		if e.State == conntrack.SynReceived && rec.has(proven) {
			update.State = max(update.State, conntrack.Established) // another edge saw the handshake end
		}
		if e.State > conntrack.Established {
			update.State = conntrack.StateNone // it may have closed since it was read
		}
		t.batch.Update(f.key, update)
	}
	if behind {
		t.tell(kindOpen, f.key, rec)
	}
}
