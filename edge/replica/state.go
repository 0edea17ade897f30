// Package replica copies flows among the edges, so that any of them can carry any flow.
//
// No edge owns a flow. Each holds an entry for it, and all know one lease: the time until
// which the entries are kept. An idle flow thus needs no message, and outlives any agent.
//
// The pod's node sees both directions, so it judges the flow's life. Each edge asks it about
// each flow, on each session anew, and from its first answer leaves renewals and ends to it.
// Until then, and where that node is an edge or says nothing, edges judge by what they see.
//
// State holds all of this and does no I/O. Replicator joins it to the kernel and the network.
package replica

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/edgelb/edgelb/edge/conntrack"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/pins"
	"github.com/edgelb/edgelb/edge/plan"
	"github.com/edgelb/edgelb/edge/replica/transport"
)

const (
	// A joining edge waits this long for a peer that it cannot dial, for one
	// that has not dialled it, and for a copy that has begun.
	unreachableWait = 1500 * time.Millisecond
	silentWait      = 4 * time.Second
	copyWait        = 30 * time.Second
	// minAge, with a tick's delay, keeps flows of under a second from being copied.
	minAge   = 700 * time.Millisecond
	maxYoung = 1 << 18
	// maxUnassured bounds, for each protocol, the flows that are copied though
	// they may be a flood's: half-open connections and lone UDP exchanges.
	maxUnassured = 1024
)

// State is one node's part in replication.
type State struct {
	node    model.NodeName
	marks   model.Marks
	desired Desired

	start time.Time
	// now counts from start, as do all times that are kept.
	now     time.Duration
	clock   transport.Generation
	actions []Action

	peers map[transport.Link]*peer
	// dialled are the peers that get this node's updates.
	dialled []*peer
	// copied holds the nodes whose full copy came after syncStart.
	copied      map[model.NodeName]bool
	unreachable []model.NodeName
	syncStart   time.Duration
	synced      bool

	flows  map[conntrack.Tuple]*record
	ended  map[conntrack.Tuple]tombstone
	hosted map[hostedID]hostedFlow
	pins   pins.Table
	// young are flows to look at again, in order.
	young []youngFlow
	scan  scan
}

// peer is one session.
type peer struct {
	transport.Link
	closed bool
	// early is an address of which it spoke before this node knew it.
	early netip.Addr
}

type youngFlow struct {
	key conntrack.Tuple
	due time.Duration
}

// scan describes the last listing of the kernel's entries.
type scan struct {
	ScanStarted
	began time.Duration
	// audit is true once a minute, when the secondary entries are checked too.
	audit bool
	// quiet says that it found no new flow, and that nothing has begun or changed since.
	quiet bool
	// unassured counts such flows among those that are shared, and candidates those that may be.
	unassured, candidates [1 << 8]int
	// secondaries holds those of an earlier agent, by their reply tuples.
	secondaries map[conntrack.Tuple]conntrack.Entry
}

// NewState returns the state of a node that knows nothing yet.
func NewState(now time.Time, node model.NodeName, marks model.Marks) *State {
	return &State{
		node: node, marks: marks, start: now, desired: Desired{Plan: plan.Replication{}},
		peers: map[transport.Link]*peer{}, copied: map[model.NodeName]bool{},
		flows: map[conntrack.Tuple]*record{}, ended: map[conntrack.Tuple]tombstone{}, hosted: map[hostedID]hostedFlow{}, pins: pins.Table{},
	}
}

func (s *State) do(action Action) { s.actions = append(s.actions, action) }

// sharing reports whether this node copies flows to other edges.
func (s *State) sharing() bool { return s.desired.Edge && len(s.desired.Edges) > 0 }

func (s *State) shares(key conntrack.Tuple) bool {
	return s.sharing() && s.desired.Plan.Shared(key.Destination.Addr())
}

// watching reports whether the kernel's entries must be listed.
func (s *State) watching() bool {
	return s.sharing() || s.desired.Plan.HostsAnyDirect() || len(s.flows)+len(s.pins) > 0
}

func (s *State) idle() bool { return s.scan.quiet && len(s.flows)+len(s.hosted)+len(s.pins) == 0 }

func (s *State) send(to *peer, kind transport.Kind, f transport.Flow) {
	s.do(Send{to.Link, (&transport.Message{Kind: kind, Flow: f}).Append(make([]byte, 0, 64))})
}

func (s *State) broadcast(kind transport.Kind, f transport.Flow) {
	data := (&transport.Message{Kind: kind, Flow: f}).Append(make([]byte, 0, 64))
	for _, p := range s.dialled {
		s.do(Send{p.Link, data})
	}
}

func (e Configured) apply(s *State) {
	s.desired, s.scan.quiet = e.Desired, false
	if e.Resync {
		s.synced, s.syncStart = false, s.now
		clear(s.copied)
		for key := range s.pins {
			s.pinHere(pins.Change{Flow: key})
		}
	}
	for _, p := range s.peers {
		if p.early.IsValid() && e.Plan.Shared(p.early) {
			s.do(Disconnect(p.Link))
		}
	}
	s.checkSynced()
}

func (e Tick) apply(s *State) {
	for ; len(s.young) > 0 && s.young[0].due <= s.now; s.young = s.young[1:] {
		s.read(s.young[0].key).young = true
	}
	if len(s.young) == 0 {
		s.young = nil
	}
	s.unreachable = e.Unreachable
	s.checkSynced()
}

// checkSynced ends the wait once no node's full copy is worth waiting for.
func (s *State) checkSynced() {
	waitingFor := func(node model.NodeName) bool {
		switch waited := s.now - s.syncStart; {
		case s.copied[node]:
			return false
		case s.peers[transport.Link{Node: node}] != nil:
			return waited < copyWait
		case slices.Contains(s.unreachable, node):
			return waited < unreachableWait
		default:
			return waited < silentWait
		}
	}
	s.synced = s.desired.Edge && (s.synced || !slices.ContainsFunc(s.desired.PinSources, waitingFor) &&
		!slices.ContainsFunc(s.desired.Edges, func(edge plan.RemoteNode) bool { return waitingFor(edge.Name) }))
}

func (e Closed) apply(s *State) {
	if p := s.peers[transport.Link(e)]; p != nil {
		p.closed = true
		delete(s.peers, p.Link)
		s.dialled = slices.DeleteFunc(s.dialled, func(other *peer) bool { return other == p })
	}
}

func (e Opened) apply(s *State) {
	Closed(e).apply(s)
	p := &peer{Link: transport.Link(e)}
	if s.peers[p.Link] = p; !p.Dialled {
		return
	}
	s.dialled = append(s.dialled, p)
	var data []byte
	add := func(kind transport.Kind, f transport.Flow) {
		data = (&transport.Message{Kind: kind, Flow: f}).Append(data)
	}
	for key, rec := range s.flows {
		if s.shares(key) {
			add(transport.Open, s.flowOf(key, rec))
		}
	}
	for key := range s.pins {
		add(transport.Pin, transport.Flow{Key: key})
	}
	add(transport.Copied, transport.Flow{})
	s.do(Send{p.Link, data})
}

func (e Received) apply(s *State) {
	from := s.peers[e.Link]
	fromEdge := slices.ContainsFunc(s.desired.Edges, func(edge plan.RemoteNode) bool { return edge.Name == e.Node })
	var changes []pins.Change
	for i := range e.Messages {
		switch m := &e.Messages[i]; {
		case m.Kind == transport.Copied:
			s.copied[e.Node] = true
			s.checkSynced()
		case m.Kind == transport.Pin && !s.desired.Plan.Shared(m.Key.Destination.Addr()):
			from.early = m.Key.Destination.Addr()
		case m.Kind == transport.Pin, m.Kind == transport.Unpin:
			changes = append(changes, pins.Change{Flow: m.Key, Remove: m.Kind == transport.Unpin})
		case !s.desired.Edge:
			s.do(&Read{Message: *m, from: from, hosted: true})
		case fromEdge, m.Kind == transport.Alive, m.Kind == transport.Dead:
			s.receive(from, m)
		default:
			s.do(Disconnect(e.Link)) // it will dial again, by when this node may know it for an edge
			return
		}
	}
	if len(changes) > 0 {
		s.do(Pins{e.Node, changes})
	}
}

// later has a flow looked at again after minAge.
func (s *State) later(key conntrack.Tuple) {
	s.scan.quiet = false
	if len(s.young) < maxYoung {
		s.young = append(s.young, youngFlow{key, s.now + minAge})
	}
}

func (e Created) apply(s *State) {
	if s.isSteered(e.Entry) && s.shares(e.Original) || s.isDirect(e.Entry) {
		s.later(e.Original)
	}
}

func (e ScanStarted) apply(s *State) {
	s.scan = scan{
		ScanStarted: e, began: s.now, audit: s.now/time.Minute != s.scan.began/time.Minute, quiet: true,
		secondaries: map[conntrack.Tuple]conntrack.Entry{},
	}
}

func (e Listed) apply(s *State) {
	key, rec, steered := e.Original, s.flows[e.Original], s.isSteered(e.Entry)
	_, pinned := s.pins[key]
	assured, pinnable := e.Status&conntrack.Assured != 0, s.isPinnable(e.Entry)
	if !assured && (rec != nil || pinned) {
		s.scan.unassured[key.Protocol]++
	}
	if steered && rec != nil {
		rec = s.observe(key, rec, e.Entry, 0)
	}
	switch {
	case isSecondary(e.Entry):
		s.scan.secondaries[e.Reply] = *e.Entry
	case steered && rec != nil:
		if s.isShort(rec, e.Entry) || rec.local && (s.scan.audit || e.State > conntrack.Established) {
			s.read(key)
		}
	case pinnable && (pinned || s.scan.Adopt && assured):
		if s.pins.Renew(s.now, e.Entry) {
			s.report(transport.Pin, key)
		}
	case !pinnable && (!steered || !isOpen(e.Entry) || !s.shares(key)):
	case steered && s.scan.Adopt && (assured || e.Flags[0]&conntrack.Liberal != 0):
		s.adopt(e.Entry)
	case assured || admit(&s.scan.candidates[key.Protocol]):
		s.later(key)
	}
}

// admit counts one more flow that may be a flood's, and reports whether there is room for it.
func admit(count *int) bool {
	*count++
	return *count <= maxUnassured
}

// apply looks up what was not listed, since a dump can skip an entry when its neighbours change.
func (ScanEnded) apply(s *State) {
	s.adoptSecondaries()
	maps.DeleteFunc(s.ended, func(_ conntrack.Tuple, t tombstone) bool { return t.until < s.now })
	for key, rec := range s.flows {
		if rec.seen < s.scan.began || !rec.installed || rec.local && s.scan.Adopt {
			s.read(key)
		}
	}
	for key, f := range s.pins {
		if f.Seen < s.scan.began {
			s.read(key)
		}
	}
	s.scan.Adopt = false
	for id := range s.hosted {
		s.do(&Read{Message: transport.Message{Flow: transport.Flow{Key: id.key, Translation: id.Translation}}, hosted: true})
	}
}

func (f *Found) apply(s *State) {
	_, pinned := s.pins[f.Key]
	switch e := f.Entries[0]; {
	case f.hosted:
		s.judge(f.Read, f.Entries[1])
	case f.Kind != 0 || s.flows[f.Key] != nil || !pinned && !s.isPinnable(e):
		s.found(f)
	case s.isPinnable(e) && (pinned || e.Status&conntrack.Assured != 0 || admit(&s.scan.unassured[f.Key.Protocol])):
		// Even a known flow is reported: it may be a new one on the same tuple, whose SYN removed the pin.
		s.pins.Renew(s.now, e)
		s.report(transport.Pin, f.Key)
	case pinned:
		delete(s.pins, f.Key)
		s.report(transport.Unpin, f.Key)
	}
}

func (s *State) report(kind transport.Kind, key conntrack.Tuple) {
	s.broadcast(kind, transport.Flow{Key: key})
	s.pinHere(pins.Change{Flow: key, Remove: kind == transport.Unpin})
}

func (s *State) pinHere(change pins.Change) {
	if s.desired.Edge {
		s.do(Pins{s.node, []pins.Change{change}})
	}
}
