package replica

import (
	"net/netip"
	"time"

	"github.com/edgelb/edgelb/edge/conntrack"
	"github.com/edgelb/edgelb/edge/model"
)

// An edge that hosts a flow's pod may get the flow in two forms: from the
// router, or already translated from another edge. Both forms have the same
// reply tuple, and the kernel allows one entry for a tuple. So the edge role's
// entry takes the replies, which then leave straight for the client, and a
// shadow takes the translated packets: an entry like the worker role's, whose reply
// direction lies in a zone that no packet is in.
const shadowZone = 0xed6e

// fixedShadowTimeout is near the longest that every kernel takes. It cannot be changed, so a renewal replaces the entry.
const fixedShadowTimeout = 20 * 24 * time.Hour

func isShadow(e *conntrack.Entry) bool { return e.ReplyZone == shadowZone && e.OriginalZone == 0 }

type shadowWork struct {
	// wanted holds the keys of flows that lack a shadow.
	wanted []conntrack.Tuple
	// suspects holds the tuples of shadows whose flow may be gone.
	suspects []conntrack.Tuple
	// inherited has the arriving port of each shadow of an earlier agent, by reply tuple, until their flows are adopted.
	inherited map[conntrack.Tuple]uint16
}

func (t *table) isLocal(pod netip.AddrPort) bool {
	return t.r.desired.Local != nil && t.r.desired.Local(pod.Addr())
}

// shadowStatus is established only for a flow that the pod has answered, since
// network policy takes such an entry on trust. Only those are shared in TCP.
func (f facts) shadowStatus(protocol model.Protocol) conntrack.Status {
	if protocol == model.TCP || f.has(proven) {
		return conntrack.SeenReply | conntrack.Assured
	}
	return 0
}

func (t *table) shadowOf(towardPod, fromPod conntrack.Tuple, known facts, lease time.Duration) *conntrack.Entry {
	shadow := &conntrack.Entry{
		Original: towardPod, Reply: fromPod, ReplyZone: shadowZone,
		// Any edge's id will do: the first packet sets it, and no reply reads it.
		Mark:   t.r.Marks.Owned(t.r.Marks.Return(1)),
		Status: known.shadowStatus(towardPod.Protocol), State: conntrack.Established, Flags: liberal,
		Timeout: lease,
	}
	if towardPod.Protocol == model.TCP {
		// It sees one direction, and would time out as unacknowledged.
		shadow.Status |= conntrack.FixedTimeout
		shadow.Timeout = fixedShadowTimeout
	}
	return shadow
}

func (t *table) wantShadow(key conntrack.Tuple, rec *record) {
	if !rec.shadowed && t.isLocal(rec.pod) {
		t.shadows.wanted = append(t.shadows.wanted, key)
	}
}

// renewShadow has the shadow checked, and its timeout set to the lease.
func (t *table) renewShadow(key conntrack.Tuple, rec *record) {
	if rec.shadowed {
		t.shadows.wanted = append(t.shadows.wanted, key)
	}
}

// findShadows lists the shadows that an earlier agent left.
func (t *table) findShadows() error {
	t.shadows.inherited = map[conntrack.Tuple]uint16{}
	return t.r.watch.conn.Dump(conntrack.Filter{}, func(e *conntrack.Entry) {
		if isShadow(e) {
			t.shadows.suspects = append(t.shadows.suspects, e.Original)
			t.shadows.inherited[e.Reply] = e.Original.Source.Port()
		}
	})
}

func (t *table) tendShadows() error {
	work := t.shadows
	t.shadows.suspects, t.shadows.wanted = nil, nil
	if err := t.dropOrphans(work.suspects); err != nil {
		return err
	}
	return t.addShadows(work.wanted)
}

// dropOrphans deletes the shadows whose replies no open flow would take.
func (t *table) dropOrphans(suspects []conntrack.Tuple) error {
	var shadows []conntrack.Entry
	var replies []conntrack.Tuple
	err := t.lookUp(suspects, func(_ int, e *conntrack.Entry) {
		if e != nil && isShadow(e) {
			shadows, replies = append(shadows, *e), append(replies, e.Reply)
		}
	})
	if err != nil {
		return err
	}
	var batch conntrack.Batch
	err = t.lookUp(replies, func(i int, e *conntrack.Entry) {
		switch {
		case e == nil || !t.r.isSteered(e) || !isOpen(e) || isFresh(e):
			t.dropShadow(&batch, &shadows[i], e)
		case t.flows[e.Original] != nil:
			t.flows[e.Original].shadowed = true
		default:
			// No longer shared, but another edge may still send it here.
			t.track(e, 0).shadowed = true
		}
	})
	if err != nil {
		return err
	}
	return t.r.watch.conn.Run(&batch, func(int, *conntrack.Entry, error) {}) // one that is gone is as good
}

// dropShadow leaves a closed entry of the worker role in a TCP shadow's place. The client may have reused
// its port already, and the edge that took that SYN accepts nothing more until it has seen the pod's answer.
func (t *table) dropShadow(batch *conntrack.Batch, shadow, replies *conntrack.Entry) {
	batch.Delete(shadow)
	if shadow.Original.Protocol != model.TCP {
		return
	}
	if replies != nil && t.r.isSteered(replies) && isClosed(replies) {
		batch.Delete(replies)
	}
	batch.Create(&conntrack.Entry{
		Original: shadow.Original, Reply: shadow.Reply, Mark: shadow.Mark, Timeout: resetTimeout,
		Status: conntrack.SeenReply, State: conntrack.TimeWait,
		Flags: [2]conntrack.TCPFlags{conntrack.Liberal | conntrack.SentFirstFIN, conntrack.Liberal},
	})
}

func (t *table) addShadows(keys []conntrack.Tuple) error {
	var tuples, replies []conntrack.Tuple
	var records []*record
	listed := make(map[*record]bool, len(keys))
	for _, key := range keys {
		if rec := t.flows[key]; rec != nil && !listed[rec] {
			listed[rec] = true
			tuples, records = append(tuples, rec.towardPod(key)), append(records, rec)
			replies = append(replies, rec.fromPod(key))
		}
	}
	var batch conntrack.Batch
	written := map[int]*record{}
	err := t.lookUp(tuples, func(i int, e *conntrack.Entry) {
		rec := records[i]
		lease := max(rec.lease-t.now(), time.Second)
		rec.shadowed = true
		if e != nil && isShadow(e) && isOpen(e) && e.Reply == replies[i] {
			if e.Status&conntrack.FixedTimeout == 0 {
				batch.Update(tuples[i], conntrack.Update{Timeout: lease, Status: rec.shadowStatus(tuples[i].Protocol)})
				return
			}
			if e.Timeout > min(lease, fixedShadowTimeout/2) {
				return
			}
		}
		if e != nil {
			batch.Delete(e) // worn out, or made by packets that came before the shadow
		}
		written[batch.Len()] = rec
		batch.Create(t.shadowOf(tuples[i], replies[i], rec.facts, lease))
	})
	if err != nil {
		return err
	}
	return t.r.watch.conn.Run(&batch, func(i int, _ *conntrack.Entry, _ error) {
		if rec := written[i]; rec != nil {
			rec.shadowed = false // the next sweep tries again
		}
	})
}
