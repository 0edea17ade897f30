package edge

import (
	"fmt"
	"net/netip"
	"time"

	"go4.org/netipx"

	"github.com/edgelb/edgelb/edge/model"
)

const (
	// cutOffDelay lets every edge report that it is cut off before any acts
	// on it: if all are, the fault is likely with the probes, and none withdraws.
	cutOffDelay = 2 * time.Second
	// settleDelay follows a drain's withdrawal, while routers converge and the last flows are copied.
	settleDelay = 3 * time.Second
)

// EdgeReport is what is known of an edge from the API.
type EdgeReport struct {
	// Drain is true if its node is cordoned, annotated to be drained, or deleted.
	Drain bool
	// Withdrawn is true if it has reported that its drain has ended.
	Withdrawn bool
	CutOff    bool
	// Unreachable are the nodes that do not answer its probes.
	Unreachable []model.NodeName
	// Announced holds the service addresses that its routers have from it.
	Announced *netipx.IPSet
	// HasRoutes is true if a router has any route from it.
	HasRoutes bool
}

func (r EdgeReport) announces(prefix netip.Prefix) bool {
	if !prefix.IsSingleIP() {
		return r.HasRoutes
	}
	return r.Announced != nil && r.Announced.Contains(prefix.Addr())
}

type leavePhase uint8

const (
	phaseServing leavePhase = iota
	// phaseWarning announces the graceful-shutdown community.
	phaseWarning
	phaseSettling
	phaseDrained
	phaseCutOff
)

func (p leavePhase) drains() bool    { return p != phaseServing && p != phaseCutOff }
func (p leavePhase) withdraws() bool { return p != phaseServing && p != phaseWarning }

// leaving follows an edge that is drained, or cut off from its workers.
type leaving struct {
	phase                   leavePhase
	drainSince, cutOffSince time.Time
	// kept are the routes that it still announces.
	kept []model.Route
	// stepped is false until the first step.
	stepped bool
}

// step reports whether the edge has just reached its workers again.
func (l *leaving) step(now time.Time, self EdgeReport, cutOff bool, delay time.Duration) (rejoined bool) {
	rejoined = !cutOff && !l.cutOffSince.IsZero()
	l.cutOffSince, l.drainSince = since(l.cutOffSince, cutOff, now), since(l.drainSince, self.Drain, now)
	if !l.stepped && self.Drain && self.Withdrawn {
		l.drainSince = now.Add(-delay - settleDelay) // an earlier agent has done the waiting
	}
	l.stepped = true
	switch draining := now.Sub(l.drainSince); {
	case cutOff && now.Sub(l.cutOffSince) >= cutOffDelay:
		l.phase = phaseCutOff
	case !self.Drain:
		l.phase = phaseServing
	case draining < delay:
		l.phase = phaseWarning
	case draining < delay+settleDelay:
		l.phase = phaseSettling
	default:
		l.phase = phaseDrained
	}
	return rejoined
}

// since returns when a condition began to hold, or the zero time if it does not.
func since(began time.Time, holds bool, now time.Time) time.Time {
	switch {
	case !holds:
		return time.Time{}
	case began.IsZero():
		return now
	}
	return began
}

// othersServe returns the test of whether a leaving edge may withdraw a prefix.
func othersServe(self model.NodeName, edges map[model.NodeName]EdgeReport, dead map[model.NodeName]bool, phase leavePhase) func(netip.Prefix) bool {
	return func(prefix netip.Prefix) bool {
		for name, other := range edges {
			if name == self || other.CutOff || !other.announces(prefix) {
				continue
			}
			// An edge that is cut off cannot judge who is alive. Of two that
			// drain together, the one with the lower name may go.
			if phase == phaseCutOff || !dead[name] && (!other.Drain || name > self || !edges[self].announces(prefix)) {
				return true
			}
		}
		return false
	}
}

// DrainState is how far a drain has come.
type DrainState string

// The states. An edge that is not being drained has none.
const (
	Draining DrainState = "Draining"
	Drained  DrainState = "Drained"
	Blocked  DrainState = "Blocked"
)

func (l *leaving) report() (DrainState, string) {
	switch {
	case l.drainSince.IsZero():
		return "", ""
	case l.phase != phaseDrained:
		return Draining, "moving traffic to the other edges"
	case len(l.kept) == 0:
		return Drained, "no route leads here; the node is safe to stop"
	}
	routes := l.kept[0].Prefix.String()
	if more := len(l.kept) - 1; more > 0 {
		routes += fmt.Sprintf(" and %d more", more)
	}
	return Blocked, "this is the last edge that serves " + routes + ", so it keeps announcing; add or undrain another edge"
}
