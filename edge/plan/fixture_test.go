package plan_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

var (
	addr   = netip.MustParseAddr
	prefix = netip.MustParsePrefix

	vip       = addr("203.0.113.10")
	clusterIP = addr("10.96.0.10")
	webOwner  = model.Owner{Kind: model.KindEdgeService, ObjectName: name("web")}
)

func name(text string) model.ObjectName { return model.ObjectName{Namespace: "default", Name: text} }

var nodeNumbers = map[model.NodeName]int{"edge1": 1, "edge2": 2, "worker1": 11, "worker2": 12}

func node(name model.NodeName) *model.Node {
	number := nodeNumbers[name]
	n := &model.Node{
		Addresses: []netip.Addr{addr(fmt.Sprintf("10.0.%d.10", number))},
		PodRanges: []netip.Prefix{prefix(fmt.Sprintf("10.244.%d.0/24", number))},
		Labels:    map[string]string{"name": string(name)},
		Zone:      "east",
	}
	if number < 10 {
		n.ID = model.EdgeID(number)
	}
	return n
}

// newPlanner returns the planner of one node in a cluster of two edges, two workers, a pool and a router.
func newPlanner(self model.NodeName, edits ...func(*model.Config)) *plan.Planner {
	marks, _ := model.NewMarks(model.DefaultMarkMask, model.DefaultMasqueradeBit)
	config := model.Config{Node: self, Families: []model.Family{model.IPv4}, Marks: marks, HashSeed: 1, ServiceProxy: true}
	for _, edit := range edits {
		edit(&config)
	}
	p := plan.New(config)
	p.SetMachine(model.Machine{UplinkMTU: 1500})
	for name := range nodeNumbers {
		p.SetNode(name, node(name))
	}
	p.SetPool("public", &model.Pool{Ranges: []netip.Prefix{prefix("203.0.113.0/24")}, Advertisements: []model.Advertisement{{}}})
	p.SetBGPPeer("rack", &model.BGPPeer{SessionConfig: model.SessionConfig{Name: "rack"}, LinkBandwidth: true})
	return p
}

func pod(on model.NodeName, number int, state model.EndpointState) model.Endpoint {
	return model.Endpoint{Address: netip.AddrFrom4([4]byte{10, 244 + byte(number>>8), byte(nodeNumbers[on]), byte(number)}), Node: on, State: state}
}

func ready(on model.NodeName, number int) model.Endpoint { return pod(on, number, model.Ready) }

func service() *model.Service {
	return &model.Service{Proxied: true, ClusterIPs: []netip.Addr{clusterIP}, Ports: []model.ServicePort{{Protocol: model.TCP, Port: 80}}}
}

func slice(endpoints ...model.Endpoint) *model.Slice {
	return &model.Slice{Family: model.IPv4, Ports: []model.SlicePort{{Protocol: model.TCP, Port: 8080}, {Protocol: model.UDP, Port: 8080}}, Endpoints: endpoints}
}

// setBackend adds a headless Service.
func setBackend(p *plan.Planner, service string, endpoints ...model.Endpoint) {
	p.SetService(name(service), &model.Service{Ports: []model.ServicePort{{Protocol: model.TCP, Port: 80}, {Protocol: model.UDP, Port: 80}}})
	p.SetSlice(name(service), service, slice(endpoints...))
}

func edgeService(edits ...func(*model.EdgeService)) *model.EdgeService {
	s := &model.EdgeService{Addresses: []model.Allocation{{Address: vip, Pool: "public"}}, Backends: []model.Backend{{Service: "web", Weight: 1}}}
	for _, edit := range edits {
		edit(s)
	}
	return s
}

func frontend(t *testing.T, p *plan.Planner, address netip.Addr, port uint16) *plan.Frontend {
	t.Helper()
	p.Update()
	found := p.Plan().Rules.Frontends[plan.FrontendKey{Address: address, Protocol: model.TCP, Port: port}]
	if found == nil {
		t.Fatalf("no frontend for %s:%d", address, port)
	}
	return found
}

// show writes an endpoint set as its source policy and its endpoints, each as "node.pod" and any weight.
func show(set *plan.EndpointSet) string {
	if set == nil {
		return "none"
	}
	words := []string{set.Source.String()}
	for _, target := range set.Endpoints {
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
