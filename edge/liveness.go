package edge

import (
	"slices"

	"github.com/edgelb/edgelb/edge/announce/bgp"
	"github.com/edgelb/edgelb/edge/model"
)

// liveness is what a node concludes from its probes.
type liveness struct {
	// silent are the nodes that answer no probe, out of probed.
	silent map[model.NodeName]bool
	probed int
	// hadSession is set once a router has been reached, and alone while neither routers nor nodes are.
	hadSession, alone bool
}

// dead returns the nodes to send nothing to. If several are probed and none
// answers, the fault is more likely here or with the probes, and none is blamed.
func (l *liveness) dead() map[model.NodeName]bool {
	if l.probed > 1 && len(l.silent) >= l.probed {
		return nil
	}
	return l.silent
}

// stepAlone reports whether the edge has just come back from reaching no one.
func (l *liveness) stepAlone(sessions []bgp.SessionStatus) (returned bool) {
	hasSession := slices.ContainsFunc(sessions, func(s bgp.SessionStatus) bool { return s.State.Established() })
	wasAlone := l.alone
	l.hadSession = l.hadSession || hasSession
	l.alone = l.hadSession && !hasSession && l.probed > 0 && len(l.silent) >= l.probed
	return wasAlone && !l.alone
}

// cutOff reports whether an edge reaches none of the other nodes among those with endpoints.
func (l *liveness) cutOff(self model.NodeName, withEndpoints []model.NodeName, edges map[model.NodeName]EdgeReport) bool {
	lost := slices.DeleteFunc(slices.Clone(withEndpoints), func(name model.NodeName) bool { return name == self })
	if len(lost) == 0 || slices.ContainsFunc(lost, func(name model.NodeName) bool { return !l.silent[name] }) {
		return false
	}
	// An edge that has lost this one tells where the fault lies by whom it still reaches.
	var faultIsHere, faultIsGeneral bool
	for name, other := range edges {
		if name != self && slices.Contains(other.Unreachable, self) {
			reaches := slices.ContainsFunc(lost, func(node model.NodeName) bool { return node != name && !slices.Contains(other.Unreachable, node) })
			faultIsHere, faultIsGeneral = faultIsHere || reaches, faultIsGeneral || !reaches && len(lost) > 1
		}
	}
	// With pods of its own it may be the last node standing, so it needs that word.
	hasPods := len(lost) < len(withEndpoints)
	return faultIsHere || !hasPods && !faultIsGeneral
}

func (n *Node) cutOff() bool {
	return len(n.liveness.silent) > 0 && n.liveness.cutOff(n.config.Plan.Node, n.cluster.EndpointNodes(), n.cluster.Edges)
}
