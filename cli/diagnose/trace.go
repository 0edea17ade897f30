package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/controllers/allocator"
	"github.com/edgelb/edgelb/controllers/convert"
	"github.com/edgelb/edgelb/edge/plan"
)

// endpoint is a pod behind one of the service's backends.
type endpoint struct {
	plan.Endpoint
	name, backend string
	drained       bool
}

// endpointsOf returns each address once, in order, and in its best standing.
func (v *View) endpointsOf(s Service) []endpoint {
	var all []endpoint
	for i := range v.Slices {
		slice := &v.Slices[i]
		owner, converted := convert.SliceService(slice), convert.Slice(slice)
		at := slices.Index(s.Backends(), owner.Name)
		if owner.Namespace != s.Namespace || at < 0 || converted == nil {
			continue
		}
		names := map[netip.Addr]string{}
		for _, e := range slice.Endpoints {
			if e.TargetRef != nil && len(e.Addresses) > 0 {
				address, _ := netip.ParseAddr(e.Addresses[0])
				names[address] = e.TargetRef.Name
			}
		}
		for _, e := range converted.Endpoints {
			all = append(all, endpoint{e, names[e.Address], owner.Name, ptr.Deref(s.model.Spec.Backends[at].Weight, 1) == 0})
		}
	}
	standing := func(e endpoint) int {
		if e.drained {
			return -1
		}
		return int(e.State)
	}
	slices.SortStableFunc(all, func(a, b endpoint) int { return cmp.Or(a.Address.Compare(b.Address), standing(b)-standing(a)) })
	return slices.CompactFunc(all, func(a, b endpoint) bool { return a.Address == b.Address })
}

func (t *tracer) trace(address netip.Addr, pool string) Path {
	path := Path{Address: address, Pool: pool, Edges: []Edge{}, Spreads: []Spread{}}
	t.judgeSources(address)
	var found []Finding
	var announcing, able []*node
	for _, n := range t.nodes {
		if !n.isEdge() {
			continue
		}
		edge, faults := t.traceEdge(n, address, pool)
		path.Edges, found = append(path.Edges, edge), append(found, faults...)
		if edge.Announces {
			announcing, t.carriers[n.Name] = append(announcing, n), true
		} else if len(t.frontends(n, address)) > 0 {
			able = append(able, n)
		}
	}
	if len(path.Edges) == 0 {
		found = append(found, noEdges())
	}
	for _, f := range found {
		// While one edge announces, an edge that is left out on purpose is no fault, and a failed one loses nothing.
		if len(announcing) > 0 && f.Link != LinkRouter && f.Reason != v1alpha1.ReasonPending {
			continue
		}
		if len(announcing) > 0 {
			f.Severity = Warning
		}
		if t.routable {
			t.add(f)
		}
	}
	if len(announcing) == 0 {
		announcing = able // to show where traffic would go
	}
	for _, n := range announcing {
		for _, frontend := range t.frontends(n, address) {
			path.addSpread(n.Name, portText(frontend), t.spread(n, frontend))
		}
	}
	return path
}

func (p *Path) addSpread(edge, port string, nodes []NodeShare) {
	for i, known := range p.Spreads {
		if known.Port == port && reflect.DeepEqual(known.Nodes, nodes) {
			p.Spreads[i].Edges = append(known.Edges, edge)
			return
		}
	}
	p.Spreads = append(p.Spreads, Spread{port, []string{edge}, nodes})
}

func portText(f *plan.Frontend) string {
	protocols := map[plan.Protocol]v1alpha1.Protocol{plan.TCP: v1alpha1.ProtocolTCP, plan.UDP: v1alpha1.ProtocolUDP, plan.SCTP: v1alpha1.ProtocolSCTP}
	return allocator.FormatPort(v1alpha1.GrantedPort{Protocol: protocols[f.Protocol], Port: int32(f.Port), EndPort: int32(f.EndPort)})
}

// frontends returns those on which an edge takes the routers' traffic for an address.
func (t *tracer) frontends(n *node, address netip.Addr) []*plan.Frontend {
	all := slices.SortedFunc(maps.Values(t.planner(n).Plan().Rules.Frontends), func(a, b *plan.Frontend) int { return a.Compare(b.FrontendKey) })
	return slices.DeleteFunc(all, func(f *plan.Frontend) bool { return f.Address != address || !f.Announced })
}

// traceEdge says whether an edge announces an address. The findings are those that the edge's own do not cover.
func (t *tracer) traceEdge(n *node, address netip.Addr, pool string) (Edge, []Finding) {
	edge := Edge{Name: n.Name, Announces: n.announces(address), Sessions: []v1alpha1.Session{}}
	if f := n.silence(); f != nil {
		edge.Why = f.Cause
		return edge, nil
	}
	planner := t.planner(n)
	planned := planner.Sessions(plan.Withdrawal{})
	var found []Finding
	for _, session := range planned {
		if t.routable && !slices.ContainsFunc(session.Routes, func(r plan.Route) bool { return r.Prefix.Contains(address) }) {
			continue
		}
		at := slices.IndexFunc(n.report.Sessions, func(s v1alpha1.Session) bool { return s.Peer == session.Name })
		if at < 0 {
			continue
		}
		edge.Sessions = append(edge.Sessions, n.report.Sessions[at])
		if f := n.sessionFinding(n.report.Sessions[at]); f != nil {
			found = append(found, *f)
		}
	}
	if edge.Announces {
		return edge, found
	}
	because := func(link Link, reason, cause, mend string) (Edge, []Finding) {
		edge.Why = cause
		return edge, []Finding{{Broken, link, []string{n.Name}, reason, cause, mend}}
	}
	refuses := slices.ContainsFunc(t.problems(n), func(p v1alpha1.Problem) bool { return p.Blocking })
	switch {
	case !t.routable:
		edge.Why = "the service has no endpoint to send to"
	case !t.poolChooses(pool, n):
		return because(LinkEdge, "NotInPool", "the nodeSelector of EdgePool "+pool+" leaves the edge out", "change that selector, or the edge's labels")
	case refuses:
		edge.Why = "it refuses the service"
	case n.report.Drain != "":
		return because(LinkEdge, string(v1alpha1.DrainDrained), "the edge is drained", "uncordon it, and remove its annotation "+v1alpha1.AnnotationDrain)
	case n.report.CutOff || tidy(n.findings()).Broken():
		edge.Why = tidy(n.findings())[0].Cause
	case !slices.Contains(planner.Served(), address) && t.model.Spec.AnnounceFrom == v1alpha1.AnnounceFromEdgesWithPods:
		return because(LinkEdge, "NoLocalPod", "the service has announceFrom: EdgesWithPods, and no ready pod on the edge", "run a pod there, or set announceFrom: AllEdges")
	case len(t.view.Peers) == 0:
		return because(LinkRouter, v1alpha1.ReasonNoSession, "there is no EdgePeer", "create one for your router")
	case len(planned) == 0:
		return because(LinkRouter, v1alpha1.ReasonNoSession, "no EdgePeer chooses the edge", "change the nodeSelector of an EdgePeer, or the edge's labels")
	case len(edge.Sessions) == 0 && slices.Contains(planner.Served(), address):
		return because(LinkEdge, v1alpha1.ReasonNotAdvertised, "no advertisement of EdgePool "+pool+" goes from the edge to one of its peers",
			"add one to spec.advertisements, or correct their nodeSelector and peerSelector")
	case len(found) > 0 && !slices.ContainsFunc(edge.Sessions, func(s v1alpha1.Session) bool { return s.State == v1alpha1.SessionEstablished }):
		edge.Why = "no BGP session is up"
	default:
		return because(LinkEdge, v1alpha1.ReasonPending, "the edge has not announced the address yet", "if this lasts, "+mendAgentLog)
	}
	return edge, found
}

func (t *tracer) poolChooses(name string, n *node) bool {
	at := slices.IndexFunc(t.view.Pools, func(p v1alpha1.EdgePool) bool { return p.Name == name })
	if at < 0 {
		return true
	}
	selector := convert.Pool(&t.view.Pools[at]).Nodes
	return selector == nil || selector(n.Labels)
}

// shares multiplies the edge's choice by the worker's, where there is one.
func (t *tracer) shares(frontend *plan.Frontend) map[netip.Addr]PodShare {
	shares := map[netip.Addr]PodShare{}
	add := func(pick *plan.Pick, part float64) {
		total := 0.0
		for _, target := range pick.Endpoints {
			total += float64(target.Weight)
		}
		for _, target := range pick.Endpoints {
			shares[target.Addr()] = PodShare{Port: target.Port(), Share: shares[target.Addr()].Share + part*float64(target.Weight)/total}
		}
	}
	if frontend.Spread == nil {
		if frontend.Outside != nil {
			add(frontend.Outside, 1)
		}
		return shares
	}
	total := 0.0
	for _, hop := range frontend.Spread.Nodes {
		total += float64(hop.Weight)
	}
	for _, hop := range frontend.Spread.Nodes {
		t.carriers[string(hop.Node)] = true
		if there := t.planner(t.byName[string(hop.Node)]).Plan().Rules.Frontends[frontend.FrontendKey]; there != nil && there.FromEdge != nil {
			add(there.FromEdge, float64(hop.Weight)/total)
		}
	}
	return shares
}

func (t *tracer) spread(edge *node, frontend *plan.Frontend) []NodeShare {
	shares, byNode := t.shares(frontend), map[plan.NodeName][]PodShare{}
	failing := map[netip.Addr]bool{}
	for _, check := range t.planner(edge).Checks() {
		failing[check.Target.Addr()] = failing[check.Target.Addr()] || edge.seesFailing(check)
	}
	var unhealthy []string
	for _, e := range t.endpoints {
		if plan.FamilyOf(e.Address) != plan.FamilyOf(frontend.Address) {
			continue
		}
		pod := shares[e.Address]
		pod.Name, pod.Backend, pod.Address, pod.Why = e.name, e.backend, e.Address, t.standing(edge, e, failing[e.Address], pod.Share > 0)
		byNode[e.Node] = append(byNode[e.Node], pod)
		if pod.Share > 0 && edge.announces(frontend.Address) {
			t.carriers[string(e.Node)] = true
		} else if failing[e.Address] && pod.Share == 0 {
			unhealthy = append(unhealthy, cmp.Or(e.name, e.Address.String()))
		}
	}
	if len(unhealthy) > 0 {
		t.add(Finding{Warning, LinkPod, []string{edge.Name}, "HealthCheckFails",
			fmt.Sprintf("the health check of %s fails, so no new connection goes there", some(unhealthy)), "look at the pod, and at spec.healthCheck"})
	}
	nodes := []NodeShare{}
	for _, name := range slices.Sorted(maps.Keys(byNode)) {
		share := NodeShare{Name: string(name), Pods: byNode[name]}
		for _, pod := range share.Pods {
			share.Share += pod.Share
		}
		nodes = append(nodes, share)
	}
	return nodes
}

// standing says why an endpoint gets nothing from an edge, or gets something all the same.
func (t *tracer) standing(edge *node, e endpoint, failing, chosen bool) string {
	spec := t.model.Spec
	switch {
	case e.drained:
		return "its backend has weight 0"
	case e.State == plan.NotReady:
		return "not ready"
	case slices.Contains(edge.report.Unreachable, string(e.Node)):
		return "its node answers no probe"
	case failing:
		return "fails its health check"
	case e.State == plan.Terminating:
		return "terminating"
	case chosen:
		return ""
	case spec.AnnounceFrom == v1alpha1.AnnounceFromEdgesWithPods && string(e.Node) != edge.Name:
		return "on another node"
	case t.byName[string(e.Node)] == nil && spec.Mode != v1alpha1.ModeMasquerade:
		return "on no node of the cluster"
	}
	return "does not serve this port"
}
