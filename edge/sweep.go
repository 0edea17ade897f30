package edge

import (
	"net/netip"
	"slices"
	"time"

	"github.com/edgelb/edgelb/edge/conntrack"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// A sweep walks the whole conntrack table. Resting for a multiple of the time
// that it took bounds its share of the agent's time, whatever the table's size.
const (
	sweepRestFactor = 10
	maxSweepRest    = 2 * time.Second
)

// sweeper frees the UDP clients that conntrack would hold to an endpoint that is gone, or to none.
type sweeper struct {
	// due holds the last form of each frontend whose flows may be stale; all stands for every frontend.
	due map[plan.FrontendKey]*plan.Frontend
	all bool
	// wake is set while the sweeper rests.
	wake    *time.Timer
	restsTo time.Time
}

func (s *sweeper) note(frontend *plan.Frontend) {
	if frontend.Protocol != model.UDP || frontend.Stateless {
		return
	}
	if s.due == nil {
		s.due = map[plan.FrontendKey]*plan.Frontend{}
	}
	s.due[frontend.FrontendKey] = frontend
}

func (n *Node) sweep(changes []plan.FrontendChange) {
	s, frontends := &n.sweeper, n.cluster.Plan().Rules.Frontends
	for _, change := range changes {
		switch {
		case change.New == nil && (change.Old.Exclusive || n.config.Plan.ServiceProxy):
			s.note(change.Old)
		case change.New != nil && mayStrandFlows(change.Old, change.New):
			s.note(change.New)
		}
	}
	if s.all {
		for _, frontend := range frontends {
			s.note(frontend)
		}
		s.all = false
	}
	start := time.Now()
	if len(s.due) == 0 || n.kernel.err != nil {
		return
	}
	if start.Before(s.restsTo) {
		if s.wake == nil {
			s.wake = time.AfterFunc(s.restsTo.Sub(start), n.poke)
		}
		return
	}

	var stale []conntrack.Current
	for key, last := range s.due {
		current := conntrack.Current{FrontendKey: key, EndPort: last.EndPort}
		if frontend := frontends[key]; frontend != nil {
			current.EndPort, current.Endpoints = frontend.EndPort, frontend.Live
		}
		stale = append(stale, current)
	}
	if _, err := conntrack.DropStale(func() []conntrack.Current { return stale }); err != nil {
		n.log.Warn("could not remove stale UDP flows; trying again", "error", err)
		s.wake, s.restsTo = nil, time.Now().Add(maxSweepRest)
		return
	}
	s.due, s.wake, s.restsTo = nil, nil, time.Now().Add(min(sweepRestFactor*time.Since(start), maxSweepRest))
}

func mayStrandFlows(old, next *plan.Frontend) bool {
	if old == nil || len(old.EndpointSets()) < len(next.EndpointSets()) {
		return true
	}
	return slices.ContainsFunc(old.Live, func(endpoint netip.AddrPort) bool {
		_, stays := slices.BinarySearchFunc(next.Live, endpoint, netip.AddrPort.Compare)
		return !stays
	})
}
