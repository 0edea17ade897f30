package plan

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/edgelb/edgelb/edge/model"
)

// candidate is an endpoint as one port of one service sees it.
type candidate struct {
	netip.AddrPort
	node  model.NodeName
	hints *model.Hints
	state model.EndpointState
	// backend indexes the EdgeService's backends.
	backend int
	// check is its health check; the zero Check is none.
	check model.Check
}

// candidates returns a Service's endpoints in address order, each once.
// The function port says which port a slice's endpoints serve on, if any.
func (p *Planner) candidates(service model.ObjectName, family model.Family, port func(*model.Slice) (uint16, bool)) []candidate {
	var found []candidate
	for _, slice := range p.slices[service] {
		if slice.Family != family {
			continue
		}
		number, ok := port(slice.Slice)
		if !ok {
			continue
		}
		found = slices.Grow(found, len(slice.Endpoints))
		for _, endpoint := range slice.Endpoints {
			found = append(found, candidate{
				AddrPort: netip.AddrPortFrom(endpoint.Address, number),
				node:     endpoint.Node, hints: endpoint.Hints, state: endpoint.State,
			})
		}
	}
	// While a pod moves between slices it is in both; its better state counts.
	slices.SortStableFunc(found, func(a, b candidate) int { return cmp.Or(a.Compare(b.AddrPort), cmp.Compare(b.state, a.state)) })
	return slices.CompactFunc(found, func(a, b candidate) bool { return a.AddrPort == b.AddrPort })
}

func namedPort(name string, protocol model.Protocol) func(*model.Slice) (uint16, bool) {
	return func(slice *model.Slice) (uint16, bool) {
		for _, port := range slice.Ports {
			if port.Name == name && port.Protocol == protocol {
				return port.Port, true
			}
		}
		return 0, false
	}
}

// fittest returns the ready candidates or, failing those, the terminating ones that still serve.
func fittest(all []candidate) []candidate {
	if ready := filter(all, func(c candidate) bool { return c.state == model.Ready }); len(ready) > 0 {
		return ready
	}
	return serving(all)
}

func serving(all []candidate) []candidate {
	return filter(all, func(c candidate) bool { return c.state != model.NotReady })
}

func (p *Planner) local(all []candidate) []candidate {
	return filter(all, func(c candidate) bool { return c.node == p.config.Node })
}

// nearest follows topology hints: this node's endpoints, else this zone's. A
// kind of hint counts only if every ready endpoint has it.
func (p *Planner) nearest(all []candidate) []candidate {
	chosen := fittest(all)
	if len(chosen) == 0 || chosen[0].state != model.Ready || slices.ContainsFunc(chosen, func(c candidate) bool { return c.hints == nil }) {
		return chosen
	}
	if near := hinted(chosen, p.config.Node, func(h *model.Hints) []model.NodeName { return h.Nodes }); len(near) > 0 {
		return near
	}
	if near := hinted(chosen, p.site.zone, func(h *model.Hints) []string { return h.Zones }); len(near) > 0 {
		return near
	}
	return chosen
}

func hinted[T comparable](all []candidate, here T, places func(*model.Hints) []T) []candidate {
	if slices.ContainsFunc(all, func(c candidate) bool { return len(places(c.hints)) == 0 }) {
		return nil
	}
	return filter(all, func(c candidate) bool { return slices.Contains(places(c.hints), here) })
}

// pick returns nil if there is nothing to choose from. A nil weights is an even spread.
func (p *Planner) pick(source SourcePolicy, chosen []candidate, weights []uint32) *EndpointSet {
	if len(chosen) == 0 {
		return nil
	}
	targets := make([]WeightedEndpoint, 0, len(chosen))
	for i, c := range chosen {
		weight := uint32(1)
		if weights != nil {
			weight = weights[i]
		}
		if last := len(targets) - 1; last >= 0 && targets[last].AddrPort == c.AddrPort {
			targets[last].Weight += weight // one pod behind two backends
			continue
		}
		targets = append(targets, WeightedEndpoint{c.AddrPort, weight, c.node == p.config.Node || c.node == ""})
	}
	var divisor uint32
	for _, target := range targets {
		divisor = gcd(divisor, target.Weight)
	}
	for i := range targets {
		targets[i].Weight /= divisor
	}
	return &EndpointSet{Source: source, Endpoints: targets}
}

func addrPorts(all []candidate) []netip.AddrPort {
	var list []netip.AddrPort
	for _, c := range all {
		list = append(list, c.AddrPort)
	}
	return slices.Compact(list)
}

// onNodes returns the candidates that an edge can send to, each with its node.
func (p *Planner) onNodes(all []candidate) []candidate {
	tunnel := p.plan.Routes.Tunnel
	if tunnel == nil {
		return nil
	}
	placed := make([]candidate, 0, len(all))
	for _, c := range all {
		if c.node == "" {
			c.node = p.nodeOf(c.Addr())
		}
		if _, isPeer := tunnel.Node(c.node); isPeer || c.node == p.config.Node {
			placed = append(placed, c)
		}
	}
	return placed
}

// nodeOf serves the slices that name no node, such as the API server's.
func (p *Planner) nodeOf(address netip.Addr) model.NodeName {
	var found model.NodeName
	for name, node := range p.nodes {
		if (slices.Contains(node.Addresses, address) || covers(node.PodRanges, address)) && (found == "" || name < found) {
			found = name
		}
	}
	return found
}

// alive leaves out the candidates on dead nodes. If that would leave none to
// serve, the probes are more likely at fault than every node.
func (p *Planner) alive(all []candidate) []candidate {
	if len(p.dead) == 0 {
		return all
	}
	if kept := filter(all, func(c candidate) bool { return !p.dead[c.node] }); len(serving(kept)) > 0 {
		return kept
	}
	return all
}

// needRoutes notes what it takes to carry steered flows to these candidates, and back.
func (p *Planner) needRoutes(result *outcome, placed []candidate) {
	if !p.site.edge {
		placed = p.local(placed)
	}
	for _, c := range placed {
		if !covers(p.nodes[c.node].PodRanges, c.Addr()) {
			edge := result.edgePart()
			edge.podRoutes = append(edge.podRoutes, podRoute{c.Addr(), c.node})
		}
	}
}

func (p *Planner) needProbes(result *outcome, placed []candidate) {
	edge := result.edgePart()
	edge.nodes = append(edge.nodes, nodesOf(serving(placed))...)
}

func nodesOf(all []candidate) []model.NodeName {
	var nodes []model.NodeName
	for _, c := range all {
		nodes = append(nodes, c.node)
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}
