package replica

import (
	"maps"
	"time"

	"github.com/edgelb/edgelb/edge/conntrack"
	"github.com/edgelb/edgelb/edge/pins"
	"github.com/edgelb/edgelb/edge/replica/transport"
)

const (
	// minAge, with a tick's delay, keeps flows of under a second from being copied.
	minAge   = 700 * time.Millisecond
	maxYoung = 1 << 18
	// maxUnassured bounds, for each protocol, the flows that are copied though
	// they may be a flood's: half-open connections and lone UDP exchanges.
	maxUnassured = 1024
)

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
		if s.isShort(rec, e.Entry) || rec.local && (s.scan.audit || e.State > conntrack.Established || isExpiring(e.Entry)) {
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
