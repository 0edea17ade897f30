package plan

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/edgelb/edgelb/edge/model"
)

// podLocation is where one slice says that an endpoint is.
type podLocation struct {
	address netip.Addr
	node    model.NodeName
	state   model.EndpointState
	// inRange is true if the node's pod ranges cover the address.
	inRange bool
}

// listedPod counts the listings of a location.
type listedPod struct {
	podLocation
	count int
}

// needRoutes notes what it takes to carry steered flows to the slices' endpoints, and back.
func (p *Planner) needRoutes(result *outcome, from []backendSlice) {
	for _, slice := range from {
		for _, endpoint := range slice.Endpoints {
			if node, placed := p.place(endpoint.Address, endpoint.Node); placed && (p.site.edge || node == p.config.Node) {
				edge := result.edgePart()
				edge.pods = append(edge.pods, podLocation{endpoint.Address, node, endpoint.State, covers(p.nodes[node].PodRanges, endpoint.Address)})
			}
		}
	}
}

// hostRoute returns the node that an address needs a host route to, or "". Slices disagree when an
// address has been reused. The winner then gets one even in its own range, to replace the loser's.
func hostRoute(locations []listedPod) model.NodeName {
	if !slices.ContainsFunc(locations, func(l listedPod) bool { return !l.inRange }) {
		return ""
	}
	return slices.MinFunc(locations, func(a, b listedPod) int {
		return cmp.Or(cmp.Compare(b.state, a.state), trueFirst(a.inRange, b.inRange), cmp.Compare(a.node, b.node))
	}).node
}

// countPods returns the pods that the budget has not reached.
func (t *index) countPods(pods []podLocation, count int, budget *int) []podLocation {
	for ; len(pods) > 0 && *budget > 0; pods = pods[1:] {
		t.countPod(pods[0], count)
		if *budget--; !pods[0].inRange {
			*budget -= hostRouteCost
		}
	}
	return pods
}

func (t *index) countPod(pod podLocation, count int) {
	list := t.pods[pod.address]
	if at := slices.IndexFunc(list, func(l listedPod) bool { return l.podLocation == pod }); at < 0 {
		list = append(list, listedPod{pod, count})
	} else if list[at].count += count; list[at].count == 0 {
		list = slices.Delete(list, at, at+1)
	} else {
		return
	}
	storeList(t.pods, pod.address, list)
	t.touched[pod.address] = struct{}{}
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
