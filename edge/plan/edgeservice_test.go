package plan_test

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/edgelb/edgelb/edge/dataplane/iptables"
	"github.com/edgelb/edgelb/edge/model"
)

func mode(m model.Mode) func(*model.EdgeService) { return func(s *model.EdgeService) { s.Mode = m } }

func backends(web, next uint32) func(*model.EdgeService) {
	return func(s *model.EdgeService) {
		s.Backends = []model.Backend{{Service: "web", Weight: web}, {Service: "next", Weight: next}}
	}
}

func TestEachNodeGetsItsPartOfAMode(t *testing.T) {
	for _, row := range []struct {
		node model.NodeName
		mode model.Mode
		want string
	}{
		{"edge1", model.ModeDNAT, "outside steer 11.1 11.2 12.1, from edge none, hosted 0, route []"},
		{"worker1", model.ModeDNAT, "outside cluster 11.1 11.2 12.1, from edge none, hosted 3, route []"},
		{"edge1", model.ModeMasquerade, "outside masquerade 11.1 11.2 12.1, from edge none, hosted 0, route []"},
		{"edge1", model.ModeDirect, "outside none, from edge none, hosted 0, route [{worker1 2} {worker2 1}]"},
		{"worker1", model.ModeDirect, "outside cluster 11.1 11.2 12.1, from edge keep 11.1 11.2, hosted 3, route []"},
	} {
		p := newPlanner(row.node)
		setBackend(p, "web", ready("worker1", 1), ready("worker1", 2), pod("worker1", 3, model.NotReady), ready("worker2", 1))
		p.SetEdgeService(webOwner, edgeService(mode(row.mode)))
		f := frontend(t, p, vip, 80)
		got := fmt.Sprintf("outside %s, from edge %s, hosted %d, route %v", show(f.Outside), show(f.FromEdge), len(f.Hosted), p.Plan().Routes.Direct[vip])
		expect(t, fmt.Sprint(row.node, " in mode ", row.mode), got, row.want)
	}
}

func TestBackendWeights(t *testing.T) {
	for title, row := range map[string]struct {
		web, next uint32
		nextState model.EndpointState
		want      string
	}{
		"a share whatever the pod count":   {90, 10, model.Ready, "steer 11.1x18 12.1 12.2"},
		"zero drains":                      {1, 0, model.Ready, "steer 11.1"},
		"no ready pod gives its share up":  {10, 90, model.Terminating, "steer 11.1"},
		"terminating beats a weight of 0":  {0, 1, model.Terminating, "steer 12.1 12.2"},
		"all at zero turns new flows away": {0, 0, model.Ready, "none"},
	} {
		p := newPlanner("edge1")
		setBackend(p, "web", ready("worker1", 1))
		setBackend(p, "next", pod("worker2", 1, row.nextState), pod("worker2", 2, row.nextState))
		p.SetEdgeService(webOwner, edgeService(backends(row.web, row.next)))
		expect(t, title, show(frontend(t, p, vip, 80).Outside), row.want)
		expect(t, title+": addresses announced", len(p.Served()), 1)
	}
}

func pods(on model.NodeName, count int) []model.Endpoint {
	var all []model.Endpoint
	for i := range count {
		all = append(all, ready(on, i))
	}
	return all
}

func TestSharesSurviveRounding(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		weights := [2]uint32{1 + random.Uint32N(100), 1 + random.Uint32N(100)}
		counts := [2]int{1 + random.IntN(50), 1 + random.IntN(50)}
		p := newPlanner("edge1")
		setBackend(p, "web", pods("worker1", counts[0])...)
		setBackend(p, "next", pods("worker2", counts[1])...)
		p.SetEdgeService(webOwner, edgeService(backends(weights[0], weights[1])))
		var slots [2]float64
		for _, target := range frontend(t, p, vip, 80).Outside.Endpoints {
			slots[target.Addr().As4()[2]-11] += float64(target.Weight)
		}
		if ratio := slots[0] / slots[1] / (float64(weights[0]) / float64(weights[1])); math.Abs(ratio-1) > 0.01 {
			t.Fatalf("weights %v over %v pods gave slots %v", weights, counts, slots)
		}
	}
}

func TestNextHopsAreScaledToTheKernelsLimit(t *testing.T) {
	p := newPlanner("edge1")
	setBackend(p, "web", append(append(pods("worker1", 900), pods("worker2", 300)...), ready("edge2", 1))...)
	p.SetEdgeService(webOwner, edgeService(mode(model.ModeDirect)))
	p.Update()
	expect(t, "route", fmt.Sprint(p.Plan().Routes.Direct[vip]), "[{edge2 1} {worker1 256} {worker2 85}]")
}

func TestDeadNodes(t *testing.T) {
	p := newPlanner("edge1")
	setBackend(p, "web", ready("worker1", 1), ready("worker2", 1))
	p.SetEdgeService(webOwner, edgeService())
	p.SetDead(map[model.NodeName]bool{"worker1": true})
	expect(t, "one worker dead", show(frontend(t, p, vip, 80).Outside), "steer 12.1")
	p.SetDead(map[model.NodeName]bool{"worker1": true, "worker2": true})
	expect(t, "all dead", show(frontend(t, p, vip, 80).Outside), "steer 11.1 12.1")

	p = newPlanner("worker1")
	for dead, want := range map[model.NodeName]string{"edge1": "map[1:edge2 2:edge2]", "worker2": "map[1:edge1 2:edge2]"} {
		p.SetDead(map[model.NodeName]bool{dead: true})
		p.Update()
		expect(t, "return paths with "+string(dead)+" dead", fmt.Sprint(p.Plan().Routes.Return), want)
	}
	p.SetDead(map[model.NodeName]bool{"edge1": true, "edge2": true})
	p.Update()
	expect(t, "return paths with all dead", fmt.Sprint(p.Plan().Routes.Return), "map[1:edge1 2:edge2]")
}

func TestHealthChecks(t *testing.T) {
	p := newPlanner("edge1")
	setBackend(p, "web", ready("worker1", 1), ready("worker2", 1), pod("worker2", 2, model.NotReady))
	p.SetEdgeService(webOwner, edgeService(func(s *model.EdgeService) {
		s.HealthCheck = &model.HealthCheck{Interval: time.Second, FailureThreshold: 2}
	}))
	p.Update()
	expect(t, "checks", len(p.Checks()), 2)
	check := func(target string) model.Check {
		return model.Check{Target: netip.MustParseAddrPort(target), Interval: time.Second, FailureThreshold: 2}
	}
	p.SetFailing(map[model.Check]bool{check("10.244.11.1:8080"): true})
	expect(t, "one fails", show(frontend(t, p, vip, 80).Outside), "steer 12.1")
	p.SetFailing(map[model.Check]bool{check("10.244.11.1:8080"): true, check("10.244.12.1:8080"): true})
	expect(t, "all fail", show(frontend(t, p, vip, 80).Outside), "steer 11.1 12.1")
	expect(t, "problems", reasons(p), "web AllEndpointsUnhealthy")
}

func TestRefusals(t *testing.T) {
	onIPTables := func(c *model.Config) { c.Capabilities = iptables.Capabilities() }
	onlyTracked := func(c *model.Config) {
		c.Unsupported = map[model.Feature]error{model.FeatureStateless: errors.New("it cannot")}
	}
	stateless := func(s *model.EdgeService) { s.Mode, s.Stateless = model.ModeDirect, true }
	for title, row := range map[string]struct {
		node    model.NodeName
		config  func(*model.Config)
		service func(*model.EdgeService)
		want    string
		served  int
	}{
		"Direct on an iptables edge":        {"edge1", onIPTables, mode(model.ModeDirect), "web UnsupportedByDataplane", 0},
		"Direct on an iptables worker":      {"worker1", onIPTables, mode(model.ModeDirect), "", 0},
		"stateless on an iptables worker":   {"worker1", onIPTables, stateless, "web UnsupportedByDataplane", 0},
		"stateless on one that has no pods": {"worker2", onIPTables, stateless, "", 0},
		"Direct on another back end":        {"edge1", onlyTracked, mode(model.ModeDirect), "", 1},
		"stateless on another back end":     {"edge1", onlyTracked, stateless, "web UnsupportedByDataplane", 0},
		"Direct on an old kernel": {
			"edge1", func(c *model.Config) { c.Lacks = model.KernelGaps{EgressHook: true, HashSeed: true} }, mode(model.ModeDirect),
			"web KernelCannotPinFlows, web KernelCannotShareHashSeed", 1,
		},
	} {
		p := newPlanner(row.node, row.config)
		setBackend(p, "web", ready("worker1", 1))
		p.SetEdgeService(webOwner, edgeService(row.service))
		p.Update()
		expect(t, title, reasons(p), row.want)
		expect(t, title+": addresses served", len(p.Served()), row.served)
	}
}

func TestAPodPortAnswersUntrackedForOneServiceOnly(t *testing.T) {
	p := newPlanner("edge1")
	setBackend(p, "web", ready("worker1", 1))
	for i, owner := range []string{"older", "newer"} {
		p.SetEdgeService(model.Owner{Kind: model.KindEdgeService, ObjectName: name(owner)}, edgeService(func(s *model.EdgeService) {
			s.Mode, s.Stateless, s.Created = model.ModeDirect, true, time.Unix(int64(i), 0)
			s.Addresses[0].Address = netip.AddrFrom4([4]byte{203, 0, 113, byte(1 + i)})
		}))
	}
	p.Update()
	expect(t, "problems", reasons(p), "newer StatelessPortTaken")
	p.SetEdgeService(model.Owner{Kind: model.KindEdgeService, ObjectName: name("older")}, nil)
	p.Update()
	expect(t, "served once the older is gone", fmt.Sprint(p.Served()), "[203.0.113.2]")
}

func TestOnlyGrantedPortsOfASharedAddressAreServed(t *testing.T) {
	p := newPlanner("edge1")
	setBackend(p, "web", ready("worker1", 1))
	p.SetEdgeService(webOwner, edgeService(func(s *model.EdgeService) {
		s.Ports = []model.EdgePort{{PortRange: model.PortRange{Protocol: model.TCP, Port: 80}}, {PortRange: model.PortRange{Protocol: model.TCP, Port: 1000, EndPort: 3000}}}
		s.Shared, s.Granted = true, []model.PortRange{{Protocol: model.TCP, Port: 1000, EndPort: 2000}}
	}))
	expect(t, "end of the range", frontend(t, p, vip, 1000).EndPort, 2000)
	expect(t, "frontends", len(p.Plan().Rules.Frontends), 1)
}

func TestEndpointsOutsideTheirNodesRangeGetRoutes(t *testing.T) {
	p := newPlanner("edge1")
	host := model.Endpoint{Address: addr("10.0.11.10"), State: model.Ready}
	outside := model.Endpoint{Address: addr("192.0.2.1"), State: model.Ready}
	setBackend(p, "web", ready("worker1", 1), host, outside)
	p.SetEdgeService(webOwner, edgeService())
	expect(t, "endpoints", show(frontend(t, p, vip, 80).Outside), "steer 11.10 11.1")
	expect(t, "routes", fmt.Sprint(p.Plan().Routes.Pods), "map[10.0.11.10:worker1]")
	expect(t, "problems", reasons(p), "web EndpointsOutsideCluster")
}
