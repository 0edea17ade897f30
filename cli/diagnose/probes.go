package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/cli/cluster"
	"github.com/edgelb/edgelb/edge/inspect"
	"github.com/edgelb/edgelb/edge/model"
)

// Traffic is what agents have said about a service, beyond their counters. Any part may be missing.
type Traffic struct {
	// Flows has the handshakes of all clients.
	Flows      cluster.Answers
	FlowsError error
	// Probes is nil unless they were asked for. Traces has the conntrack entries that they left.
	Probes, Traces cluster.Answers
}

// ProbeSources returns the addresses from which a probe got no answer.
func ProbeSources(answers cluster.Answers) []v1alpha1.SourceRange {
	sources := map[v1alpha1.SourceRange]bool{}
	for _, answer := range answers {
		for _, probe := range answer.Probes {
			if probe.Result != inspect.Answered && probe.From.Port() != 0 {
				sources[v1alpha1.SourceRange(probe.From.Addr().String())] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(sources))
}

// ProbeResult is what became of one probe.
type ProbeResult struct {
	Edge     string `json:"edge"`
	Protocol string `json:"protocol"`
	// To is an endpoint. In mode Direct it may be the service's address.
	To   netip.AddrPort `json:"to"`
	Pod  string         `json:"pod,omitempty"`
	Node string         `json:"node,omitempty"`
	// Outcome is one word for programs.
	Outcome      string  `json:"outcome"`
	Milliseconds float64 `json:"milliseconds,omitempty"`
	// DiesAt is the broken link, if there is one.
	DiesAt Link `json:"diesAt,omitempty"`
}

const (
	outcomeAnswered = "Answered"
	// outcomeDelivered is as good as a datagram, or a port of a range, can be expected to do.
	outcomeDelivered = "Delivered"
	outcomeUnknown   = "Unknown"

	untested = "probes start on the edges, from their own addresses. So they do not test the router, the edges' FORWARD chains, " +
		"or any source range, limit or network policy that depends on a client's address"
)

// trace is a probe's conntrack entry on a node.
type trace struct {
	node     string
	protocol model.Protocol
	from, to netip.AddrPort
}

// judgeProbes returns whether probes were sent and all got through.
func (t *tracer) judgeProbes(e *Explanation) (passed bool) {
	traffic := t.view.Traffic[t.Owner]
	if traffic.Probes == nil {
		return false
	}
	entries, pods, notes := map[trace]inspect.Flow{}, t.view.podsOf(t.Service), notebook{}
	for name, answer := range traffic.Traces {
		for _, flow := range slices.Concat(answer.Flows, answer.Arrivals) {
			entries[trace{name, flow.Protocol, flow.Client, flow.To}] = flow
		}
	}
	for _, edge := range slices.Sorted(maps.Keys(traffic.Probes)) {
		answer := traffic.Probes[edge]
		if answer.Error != "" {
			f := t.byName[edge].finding(Warning, "NotProbed", "no probe was sent: "+answer.Error, "fix that, and probe again")
			if t.carriers[edge] {
				f.Severity = Broken // the user asked for proof
			}
			t.add(f)
		} else if answer.Unprobed > 0 {
			notes.add(fmt.Sprintf("%s got no probe: an edge sends at most %d, and none over SCTP", count(answer.Unprobed, "endpoint port"), inspect.MaxProbes), edge)
		}
		for _, probe := range answer.Probes {
			pod := pods[probe.To.Addr()]
			result := ProbeResult{
				Edge: edge, Protocol: strings.ToUpper(probe.Protocol.String()), To: probe.To, Pod: pod.name, Node: string(pod.Node),
				Milliseconds: float64(probe.Time.Microseconds()) / 1000,
			}
			var f *Finding
			if result.Outcome, f = t.follow(edge, probe, pod, entries); f != nil {
				if result.DiesAt = f.Link; !t.carriers[edge] {
					f.Severity = Warning
				}
				t.add(*f)
			}
			e.Probes = append(e.Probes, result)
		}
	}
	e.Notes = slices.Concat(e.Notes, notes.lines(), []string{untested})
	return len(e.Probes) > 0 && !slices.ContainsFunc(e.Probes, func(p ProbeResult) bool { return p.Outcome != outcomeAnswered })
}

// follow finds the hop where a probe died. A packet leaves a conntrack entry only on a node that let it pass.
func (t *tracer) follow(edge string, probe inspect.Probe, pod endpoint, entries map[trace]inspect.Flow) (outcome string, _ *Finding) {
	node, traces := string(pod.Node), t.view.Traffic[t.Owner].Traces
	known := func(node string) bool { answer, asked := traces[node]; return asked && answer.Error == "" }
	entry := func(node string) (inspect.Flow, bool) {
		flow, found := entries[trace{node, probe.Protocol, probe.From, probe.To}]
		return flow, found
	}
	dies := func(link Link, node, reason, cause, fix string) (string, *Finding) {
		return reason, new(newFinding(Broken, link, []string{node}, reason, cause, fix))
	}
	if probe.ToService {
		for name := range traces {
			if _, found := entry(name); found {
				node = name
			}
		}
	}
	_, left := entry(edge)
	arrival, arrived := entry(node)
	target := fmt.Sprintf("%s (%s/%s)", cmp.Or(pod.name, "the endpoint"), probe.To, strings.ToUpper(probe.Protocol.String()))
	const fixPolicy = "look at the NetworkPolicies of the pod, and at the node's firewall: nft list ruleset, iptables-save"
	switch {
	case probe.Result == inspect.Answered:
		return outcomeAnswered, nil
	// Strict reverse path filtering drops a Direct reply at the edge, where no client's would come.
	case probe.Result == inspect.Refused && probe.InRange, probe.ToService && arrival.Replied && probe.Result == inspect.Silent:
		return outcomeDelivered, nil
	case probe.ToService && arrived && !arrival.Replied:
		return dies(LinkPod, node, "ProbeUnanswered", fmt.Sprintf("a connection to %s is passed to a pod, which does not answer", probe.To), "look at the node's pods, and at their own firewalls")
	case probe.ToService:
		f := newFinding(Broken, LinkNode, t.unreachedHops(probe.To, entries), "ProbeDropped", fmt.Sprintf("connections from an edge to %s die on a node that has its pods", probe.To), fixPolicy)
		return f.Reason, &f
	case probe.Result == inspect.Refused && known(node) && !arrived:
		return dies(LinkNode, node, "ProbeRejected", "the node rejects connections from the edges before they reach its pods", fixPolicy)
	case probe.Result == inspect.Refused:
		return dies(LinkPod, cmp.Or(node, edge), "ProbeRefused", target+" refuses the connection", "make the pod listen on that port, or correct targetPort")
	case known(edge) && !left:
		return dies(LinkEdge, edge, "ProbeNotSent", "probes cannot leave the edge: "+cmp.Or(probe.Error, "a rule drops them"), "look at the edge's routes, and at its firewall's OUTPUT and POSTROUTING chains")
	case !known(node) && probe.Protocol == model.UDP && probe.Result == inspect.Silent:
		return outcomeUnknown, nil
	case !known(node):
		return dies(LinkPod, edge, "ProbeLost", target+" does not answer, and no agent can say how far the probe got", "look at the endpoint, and at the way to it")
	case !arrived:
		return dies(LinkNode, node, "ProbeDropped", "probes leave the edge, and are dropped on the node before they reach its pods, or on the way there", fixPolicy)
	case arrival.Replied:
		return dies(LinkNode, node, "ProbeReplyLost", "the node's pods answer, and the replies do not get back to the edge", "look at the node's firewall and ip rules, and run edgelb doctor")
	case probe.Protocol == model.UDP && probe.Result == inspect.Silent:
		return outcomeDelivered, nil
	}
	return dies(LinkPod, node, "ProbeUnanswered", "the node passes probes on to "+target+", which does not answer", "look at the pod, and at a firewall or policy on its own interface")
}

// unreachedHops returns the nodes with pods that no probe to a Direct address has passed.
func (t *tracer) unreachedHops(service netip.AddrPort, entries map[trace]inspect.Flow) (hops []string) {
	for _, e := range t.endpoints {
		passed := false
		for _, answer := range t.view.Traffic[t.Owner].Probes {
			for _, probe := range answer.Probes {
				passed = passed || probe.To == service && entries[trace{string(e.Node), probe.Protocol, probe.From, service}].Replied
			}
		}
		if !passed && t.carriers[string(e.Node)] {
			hops = append(hops, string(e.Node))
		}
	}
	return hops
}

var outcomeTexts = map[string]string{
	outcomeDelivered: "delivered, with no answer from the application",
	outcomeUnknown:   "no answer, which for UDP proves nothing",
}

// probes writes a row for each edge and target.
func (p *page) probes(results []ProbeResult) {
	rows, seen := [][]string{{"PROBE FROM", "TO", "POD", "NODE", "RESULT"}}, map[ProbeResult]bool{}
	for _, r := range results {
		text := cmp.Or(outcomeTexts[r.Outcome], fmt.Sprintf("answered in %.1f ms", r.Milliseconds))
		if r.DiesAt != "" {
			text = "dies at the " + string(r.DiesAt)
		}
		if r.Milliseconds = 0; !seen[r] {
			seen[r], rows = true, append(rows, []string{r.Edge, r.To.String() + "/" + r.Protocol, cmp.Or(r.Pod, "-"), cmp.Or(r.Node, "-"), text})
		}
	}
	if len(results) > 0 {
		p.gap()
		p.table("", rows)
	}
}
