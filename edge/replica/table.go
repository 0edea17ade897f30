package replica

import (
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/edgelb/edgelb/edge/conntrack"
	"github.com/edgelb/edgelb/edge/model"
)

const (
	// maxUnproven bounds, for each protocol, the flows that are copied though
	// they may be a flood's: half-open connections and lone UDP exchanges.
	maxUnproven = 1024
	// timeoutSlack covers the rounding of timeouts to seconds.
	timeoutSlack = 3 * time.Second
	// resetTimeout is what the kernel leaves an entry that a reset has closed.
	resetTimeout = 10 * time.Second
	// lastACKTimeout is for one that missed the last ACK, as it does where the pod is on this edge and the client on another.
	lastACKTimeout = 30 * time.Second
	// timeWaitTimeout is the longest that it leaves any closed entry.
	timeWaitTimeout = 2 * time.Minute
	// unackedTimeout is the kernel's for a connection with unacknowledged data.
	unackedTimeout = 5 * time.Minute
)

// table holds the flows that this edge shares.
//
// No edge owns a flow. Each holds an entry for it, and all know one lease: the
// time until which every entry is kept. Whichever edge sees packets take its
// entry's timeout past the lease announces a longer one. An idle flow thus
// needs no message to stay alive, and outlives its first edge and any agent.
type table struct {
	r        *Replicator
	flows    map[conntrack.Tuple]*record
	unproven map[model.Protocol]int
	ended    tombstones
	lastEnds endLog
	sweep    uint32
	// idleTimeout is the kernel's for established connections.
	idleTimeout time.Duration
	start       time.Time

	// The rest is work for flush.
	batch    conntrack.Batch
	creating map[int]flow
	blocked  []flow
	deferred map[conntrack.Tuple]*deferredFlow
	shadows  shadowWork
}

// instant is a time since the table's start.
type instant = time.Duration

// record is what this edge knows about a flow beyond its entry.
type record struct {
	translation
	born birth
	// lease is the one that all edges know; deadline is the entry's own, as last seen or set.
	lease, deadline instant
	facts
	// reset says that the entry's last packet was a reset that it could not verify, so no lease may prolong it.
	reset    bool
	shadowed bool
	// podPort is the client's port in the entry. It is clientPort unless a shadow changes it.
	podPort uint16
	sweep   uint32
}

// fromPod returns the reply tuple of the flow's entry.
func (rec *record) fromPod(key conntrack.Tuple) conntrack.Tuple {
	return translation{pod: rec.pod, clientPort: rec.podPort}.towardPod(key).Reverse()
}

func (rec *record) describes(e *conntrack.Entry) bool {
	return e.Reply == rec.fromPod(e.Original) && e.Offsets == rec.offsets
}

func newTable(r *Replicator) table {
	return table{
		r: r, flows: map[conntrack.Tuple]*record{}, unproven: map[model.Protocol]int{},
		creating: map[int]flow{}, deferred: map[conntrack.Tuple]*deferredFlow{},
		idleTimeout: establishedTimeout(), start: time.Now(),
	}
}

func establishedTimeout() time.Duration {
	const kernelDefault = 5 * 24 * time.Hour
	text, _ := os.ReadFile("/proc/sys/net/netfilter/nf_conntrack_tcp_timeout_established")
	if seconds, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
		return time.Duration(seconds) * time.Second
	}
	return kernelDefault
}

func (t *table) now() instant { return time.Since(t.start) }

func (t *table) add(key conntrack.Tuple, rec *record) *record {
	rec.sweep = t.sweep
	t.flows[key] = rec
	if !rec.has(proven) {
		t.unproven[key.Protocol]++
	}
	return rec
}

func (t *table) remove(key conntrack.Tuple, rec *record) {
	delete(t.flows, key)
	if !rec.has(proven) {
		t.unproven[key.Protocol]--
	}
	if rec.shadowed {
		t.shadows.suspects = append(t.shadows.suspects, rec.towardPod(key))
	}
}

// learn adds facts, and reports whether the other edges may lack one.
func (t *table) learn(key conntrack.Tuple, rec *record, f facts) (news bool) {
	f &^= rec.facts
	rec.facts |= f
	if f.has(proven) {
		t.unproven[key.Protocol]--
	}
	return f&sharedFacts != 0
}

func (t *table) flowOf(key conntrack.Tuple, rec *record) flow {
	return flow{key: key, translation: rec.translation, born: rec.born, lease: rec.lease - t.now(), facts: rec.facts}
}

func (t *table) tell(k kind, key conntrack.Tuple, rec *record) {
	if t.r.shares(key) {
		t.r.tell(&message{kind: k, flow: t.flowOf(key, rec)})
	}
}

func (t *table) tellEnded(f flow) {
	t.lastEnds.add(f, t.now())
	t.r.tell(&message{kind: kindEnded, flow: f})
}

func (t *table) appendAll(b []byte) []byte {
	t.lastEnds.trim(t.now())
	for _, end := range t.lastEnds {
		if t.flows[end.key] == nil && t.r.shares(end.key) {
			b = (&message{kind: kindEnded, flow: end.flow}).appendTo(b)
		}
	}
	for key, rec := range t.flows {
		if t.r.shares(key) {
			b = (&message{kind: kindOpen, flow: t.flowOf(key, rec)}).appendTo(b)
		}
	}
	return b
}

// export begins to share an entry that is open and old enough.
func (t *table) export(e *conntrack.Entry) {
	if e.Status&conntrack.Assured == 0 && t.unproven[e.Original.Protocol] >= maxUnproven {
		return
	}
	// Even with a clock that lags another edge's, this flow is younger than the last on its tuple.
	born := max(birth(time.Now().UnixMilli()), t.ended.bornOf(e.Original)+1)
	rec := t.track(e, born)
	if e.Original.Protocol == model.TCP {
		t.batch.Update(e.Original, conntrack.Update{Flags: liberal})
	}
	t.renew(e.Original, rec)
}

// adopt takes over an entry that was there before the agent.
func (t *table) adopt(e *conntrack.Entry) {
	if isFresh(e) {
		t.export(e)
		return
	}
	t.tell(kindOpen, e.Original, t.track(e, 0))
}

func (t *table) track(e *conntrack.Entry, born birth) *record {
	deadline := t.now() + e.Timeout
	rec := &record{translation: translationOf(e), born: born, lease: deadline, deadline: deadline, facts: factsOf(e)}
	rec.podPort = rec.clientPort
	if port, ok := t.shadows.inherited[e.Reply]; ok {
		rec.clientPort = port
	}
	if e.Original.Protocol != model.TCP {
		rec.facts |= carried // it cannot be told from a copy, and to assume so ends nothing
	}
	t.wantShadow(e.Original, rec)
	return t.add(e.Original, rec)
}

// renew announces a lease half again as long as the entry's timeout, so that a
// busy flow needs a message only once in half a timeout.
func (t *table) renew(key conntrack.Tuple, rec *record) {
	now := t.now()
	rec.lease = now + (rec.deadline-now)*3/2
	t.tell(kindOpen, key, rec)
	t.renewShadow(key, rec)
}

// observe brings an entry's record up to date and returns it. It returns nil if there is none, or no longer.
func (t *table) observe(e *conntrack.Entry) *record {
	key := e.Original
	rec := t.flows[key]
	switch {
	case rec == nil:
		return nil
	case isClosed(e) && (rec.offsets != conntrack.Offsets{} || e.Timeout > timeWaitTimeout) && rec.describes(e):
		// Being liberal, it would take the next connection's ACK away from the SYN proxy. Or it got a lease as it closed.
		t.batch.Delete(e)
		fallthrough
	case isClosed(e), !rec.describes(e), isFresh(e) && (rec.has(proven) || !isOpen(e)):
		// It has closed, or a new connection has taken its tuple.
		t.end(key, rec)
		return nil
	case isFresh(e):
		t.batch.Update(key, conntrack.Update{Flags: liberal}) // a repeated handshake cleared it
	case !rec.shadowed && !t.r.shares(key):
		t.remove(key, rec)
		return nil
	}
	rec.sweep = t.sweep
	now, seen := t.now(), factsOf(e)
	endsInReset := e.Mark&t.r.Marks.All() == t.r.Marks.Reset()
	if endsInReset && (rec.facts | seen).has(moved) && e.Timeout > resetTimeout {
		// If the reset was forged, the flow's next packet gives it its time back.
		e.Timeout = resetTimeout
		t.batch.Update(key, conntrack.Update{Timeout: resetTimeout})
	}
	deadline := now + e.Timeout
	if key.Protocol != model.TCP && (deadline-rec.deadline).Abs() > timeoutSlack {
		seen |= carried
	}
	rec.reset = endsInReset || e.State == conntrack.Established && e.Timeout <= resetTimeout &&
		(rec.reset || rec.deadline > deadline+timeoutSlack)
	rec.deadline = deadline
	news := t.learn(key, rec, seen)
	if rec.has(bothClosed) {
		t.retire(e, rec)
		return nil
	}
	// An edge that sees one direction only, or has a stale window, takes all
	// data for unacknowledged and would forget the connection when it idles.
	if rec.has(moved|proven|carried) && e.State == conntrack.Established && t.idleTimeout > unackedTimeout &&
		e.Timeout > resetTimeout && e.Timeout < unackedTimeout-time.Minute {
		t.batch.Update(key, conntrack.Update{Timeout: t.idleTimeout})
		rec.deadline = now + t.idleTimeout
	}
	switch outgrown := rec.has(carried) && rec.deadline > rec.lease+timeoutSlack; {
	case outgrown, news && rec.facts&bothClosed != 0:
		t.renew(key, rec)
	case news:
		t.tell(kindOpen, key, rec)
	}
	t.wantShadow(key, rec)
	return rec
}

// end forgets a flow whose end this edge has seen or heard of.
func (t *table) end(key conntrack.Tuple, rec *record) {
	t.remove(key, rec)
	if key.Protocol != model.TCP {
		t.tell(kindGone, key, rec)
		return
	}
	t.ended.add(key, rec.born)
	if t.r.shares(key) {
		t.tellEnded(t.flowOf(key, rec))
	}
}

// finishSweep deals with the flows that the sweep did not list.
func (t *table) finishSweep() error {
	var missing []conntrack.Tuple
	for key, rec := range t.flows {
		if rec.sweep != t.sweep {
			missing = append(missing, key)
		}
	}
	// A dump can skip an entry when its neighbours change.
	err := t.lookUp(missing, func(i int, e *conntrack.Entry) {
		key := missing[i]
		switch rec := t.flows[key]; {
		case e != nil && e.Original == key && t.r.isSteered(e):
			t.observe(e)
		case rec.reset:
			t.end(key, rec)
		default:
			t.remove(key, rec)
			t.tell(kindGone, key, rec)
		}
	})
	if err != nil {
		return err
	}
	t.ended.expire(t.r.allEdgesConnected())
	t.lastEnds.trim(t.now())
	defer clear(t.shadows.inherited)
	return t.flush()
}

// lookUp visits, in order, the entry that each tuple matches, or nil.
func (t *table) lookUp(tuples []conntrack.Tuple, visit func(int, *conntrack.Entry)) error {
	var batch conntrack.Batch
	for _, tuple := range tuples {
		batch.Get(tuple)
	}
	return t.r.watch.conn.Run(&batch, func(i int, e *conntrack.Entry, _ error) { visit(i, e) })
}
