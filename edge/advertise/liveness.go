package advertise

import (
	"slices"

	"github.com/edgelb/edgelb/edge/model"
)

// Liveness is what a node knows from its probes.
type Liveness struct {
	// Silent are the nodes that answer no probe, out of Probed.
	Silent map[model.NodeName]bool
	Probed int
	// EndpointNodes hold the endpoints of this edge's services.
	EndpointNodes []model.NodeName
}

func (l Liveness) allSilent() bool { return l.Probed > 0 && len(l.Silent) >= l.Probed }

// Dead returns the nodes to send nothing to. If several are probed and none
// answers, the fault is more likely here or with the probes, and none is blamed.
func (l Liveness) Dead() map[model.NodeName]bool {
	if l.Probed > 1 && l.allSilent() {
		return nil
	}
	return l.Silent
}

// isolated reports whether an edge reaches none of the other nodes among those with endpoints.
func (l Liveness) isolated(self model.NodeName, edges map[model.NodeName]EdgeReport) bool {
	if len(l.Silent) == 0 {
		return false
	}
	lost := slices.DeleteFunc(slices.Clone(l.EndpointNodes), func(name model.NodeName) bool { return name == self })
	if len(lost) == 0 || slices.ContainsFunc(lost, func(name model.NodeName) bool { return !l.Silent[name] }) {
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
	hasPods := len(lost) < len(l.EndpointNodes)
	return faultIsHere || !hasPods && !faultIsGeneral
}
