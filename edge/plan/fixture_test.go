package plan_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/edgelb/edgelb/edge/plan"
)

var (
	addr   = netip.MustParseAddr
	prefix = netip.MustParsePrefix

	vip       = addr("203.0.113.10")
	clusterIP = addr("10.96.0.10")
	webOwner  = plan.Owner{Kind: plan.KindEdgeService, ObjectName: name("web")}
)

func name(text string) plan.ObjectName { return plan.ObjectName{Namespace: "default", Name: text} }

var nodeNumbers = map[plan.NodeName]int{"edge1": 1, "edge2": 2, "worker1": 11, "worker2": 12}

func node(name plan.NodeName) *plan.Node {
	number := nodeNumbers[name]
	n := &plan.Node{
		Addresses: []netip.Addr{addr(fmt.Sprintf("10.0.%d.10", number))},
		PodRanges: []netip.Prefix{prefix(fmt.Sprintf("10.244.%d.0/24", number))},
		Labels:    map[string]string{"name": string(name)},
		Zone:      "east",
	}
	if number < 10 {
		n.ID = plan.EdgeID(number)
	}
	return n
}

// newPlanner returns the planner of one node in a cluster of two edges, two workers, a pool and a router.
func newPlanner(self plan.NodeName, edits ...func(*plan.Config)) *plan.Planner {
	marks, _ := plan.NewMarks(plan.DefaultMarkMask, plan.DefaultMasqueradeBit)
	config := plan.Config{Node: self, Dataplane: plan.NFTables, Families: []plan.Family{plan.IPv4}, Marks: marks, HashSeed: 1, ServiceProxy: true}
	for _, edit := range edits {
		edit(&config)
	}
	p := plan.New(config)
	p.SetMachine(plan.Machine{UplinkMTU: 1500})
	for name := range nodeNumbers {
		p.SetNode(name, node(name))
	}
	p.SetPool("public", &plan.Pool{Ranges: []netip.Prefix{prefix("203.0.113.0/24")}, Advertisements: []plan.Advertisement{{}}})
	p.SetRouter("rack", &plan.Router{SessionConfig: plan.SessionConfig{Name: "rack"}, LinkBandwidth: true})
	return p
}

func pod(on plan.NodeName, number int, state plan.EndpointState) plan.Endpoint {
	return plan.Endpoint{Address: netip.AddrFrom4([4]byte{10, 244 + byte(number>>8), byte(nodeNumbers[on]), byte(number)}), Node: on, State: state}
}

func ready(on plan.NodeName, number int) plan.Endpoint { return pod(on, number, plan.Ready) }

func service() *plan.Service {
	return &plan.Service{Proxied: true, ClusterIPs: []netip.Addr{clusterIP}, Ports: []plan.ServicePort{{Protocol: plan.TCP, Port: 80}}}
}

func slice(endpoints ...plan.Endpoint) *plan.Slice {
	return &plan.Slice{Family: plan.IPv4, Ports: []plan.SlicePort{{Protocol: plan.TCP, Port: 8080}, {Protocol: plan.UDP, Port: 8080}}, Endpoints: endpoints}
}

// setBackend adds a headless Service.
func setBackend(p *plan.Planner, service string, endpoints ...plan.Endpoint) {
	p.SetService(name(service), &plan.Service{Ports: []plan.ServicePort{{Protocol: plan.TCP, Port: 80}, {Protocol: plan.UDP, Port: 80}}})
	p.SetSlice(name(service), service, slice(endpoints...))
}

func edgeService(edits ...func(*plan.EdgeService)) *plan.EdgeService {
	s := &plan.EdgeService{Addresses: []plan.Allocation{{Address: vip, Pool: "public"}}, Backends: []plan.Backend{{Service: "web", Weight: 1}}}
	for _, edit := range edits {
		edit(s)
	}
	return s
}

func frontend(t *testing.T, p *plan.Planner, address netip.Addr, port uint16) *plan.Frontend {
	t.Helper()
	p.Update()
	found := p.Plan().Rules.Frontends[plan.FrontendKey{Address: address, Protocol: plan.TCP, Port: port}]
	if found == nil {
		t.Fatalf("no frontend for %s:%d", address, port)
	}
	return found
}

// show writes a pick as its source policy and its endpoints, each as "node.pod" and any weight.
func show(pick *plan.Pick) string {
	if pick == nil {
		return "none"
	}
	words := []string{pick.Source.String()}
	for _, target := range pick.Endpoints {
		bytes := target.Addr().As4()
		word := fmt.Sprintf("%d.%d", bytes[2], bytes[3])
		if target.Weight != 1 {
			word += fmt.Sprintf("x%d", target.Weight)
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func reasons(p *plan.Planner) string {
	var all []string
	for _, problem := range p.Problems() {
		all = append(all, problem.Owner.Name+" "+string(problem.Reason))
	}
	return strings.Join(all, ", ")
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
