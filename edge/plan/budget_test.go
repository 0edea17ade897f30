package plan_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// setLarge adds the Service web, each of whose ports has a target port of its own.
func setLarge(p *plan.Planner, ports, endpoints int, edits ...func(*model.Service)) {
	s, targets := service(), []model.SlicePort{}
	s.Ports = nil
	for i := range uint16(ports) {
		s.Ports = append(s.Ports, model.ServicePort{Name: fmt.Sprint("p", i), Protocol: model.TCP, Port: 1 + i})
		targets = append(targets, model.SlicePort{Name: fmt.Sprint("p", i), Protocol: model.TCP, Port: 1000 + i})
	}
	for _, edit := range edits {
		edit(s)
	}
	p.SetService(name("web"), s)
	var all []model.Endpoint
	for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(endpoints) {
		all = append(all, ready([]model.NodeName{"worker1", "worker2"}[i%2], i/2))
	}
	for i, part := range slices.Collect(slices.Chunk(all, 100)) {
		p.SetSlice(name("web"), fmt.Sprint(i), &model.Slice{Family: model.IPv4, Ports: targets, Endpoints: part})
	}
}

func headless(s *model.Service) { s.Proxied = false }

func addresses(count int) (all []netip.Addr) {
	for address := addr("198.18.0.1"); len(all) < count; address = address.Next() {
		all = append(all, address)
	}
	return all
}

func ranges(count int) (all []netip.Prefix) {
	for _, address := range addresses(count) {
		all = append(all, plan.HostPrefix(address))
	}
	return all
}

func externalIPs(count int) func(*model.Service) {
	return func(s *model.Service) { s.ExternalIPs = addresses(count) }
}

func nodePorts(s *model.Service) {
	for i := range s.Ports {
		s.Ports[i].NodePort = 30000 + uint16(i)
	}
}

func TestAnEdgeServiceOverBudgetIsRefusedAlone(t *testing.T) {
	for title, row := range map[string]struct {
		ports, endpoints, ranges int
		reason, names            string
	}{
		"well within":            {100, model.MaxEntries / 125, 256, "", ""},
		"all of its entries":     {100, model.MaxEntries / 100, 0, "web NearBudget", "entries"},
		"one endpoint more":      {100, model.MaxEntries/100 + 1, 0, "web OverBudget", "entries"},
		"all of its endpoints":   {1, model.MaxEndpoints, 0, "web NearBudget", "endpoints"},
		"too many endpoints":     {1, model.MaxEndpoints + 1, 0, "web OverBudget", "endpoints"},
		"too many source ranges": {1, 1, model.MaxSourceRanges + 1, "web OverBudget", "source ranges"},
	} {
		for _, self := range []model.NodeName{"edge1", "worker1"} {
			t.Run(fmt.Sprint(title, " on ", self), func(t *testing.T) {
				p := newPlanner(self)
				setLarge(p, row.ports, row.endpoints, headless)
				p.SetEdgeService(webOwner, edgeService(func(s *model.EdgeService) { s.SourceRanges = ranges(row.ranges) }))
				setBackend(p, "other", ready("worker1", 1))
				p.SetEdgeService(model.Owner{Kind: model.KindEdgeService, ObjectName: name("other")}, edgeService(func(s *model.EdgeService) {
					s.Addresses[0].Address, s.Backends[0].Service = vip.Next(), "other"
				}))
				frontend(t, p, vip.Next(), 80)

				refused := row.reason == "web OverBudget"
				expect(t, "problems", reasons(p), row.reason)
				for _, problem := range p.Problems() {
					expect(t, "blocking", problem.Blocking, refused)
					expect(t, problem.Message+" names "+row.names, strings.Contains(problem.Message, row.names), true)
				}
				expect(t, "has no rules", holders(p) == "", refused)
				expect(t, "is announced", slices.Contains(p.Served(), vip), self == "edge1" && !refused)
			})
		}
	}
}

func TestABackEndMayHaveASmallerBudget(t *testing.T) {
	for endpoints, want := range map[int]string{10: "web NearBudget", 11: "web OverBudget"} {
		p := newPlanner("edge1", func(c *model.Config) { c.MaxEntries = 100 })
		setLarge(p, 10, endpoints, headless)
		p.SetEdgeService(webOwner, edgeService())
		p.Update()
		expect(t, "problems", reasons(p), want)
		expect(t, "it names the budget", strings.Contains(p.Problems()[0].Message, "100 entries"), true)
	}
}

func TestARefusedServiceKeepsItsPortsAndComesBack(t *testing.T) {
	p := newPlanner("edge1")
	setLarge(p, 1, model.MaxEndpoints+1, headless)
	p.SetEdgeService(webOwner, edgeService())
	externalIP(model.TCP, 1)(p, name("other"), time.Time{})
	expect(t, "holders", holders(p), "")
	expect(t, "problems", reasons(p), "other AddressConflict, web OverBudget")

	p.SetSlice(name("web"), "0", nil)
	expect(t, "holders once it has shrunk", holders(p), "web")
}

func TestAServiceOverBudgetKeepsItsClusterIP(t *testing.T) {
	loadBalancer := func(count int) func(*model.Service) {
		return func(s *model.Service) { s.LoadBalancerIPs, s.SourceRanges = []netip.Addr{vip}, ranges(count) }
	}
	for title, row := range map[string]struct {
		ports, endpoints int
		edits            []func(*model.Service)
		// addresses counts those that are served; says is in the message.
		addresses int
		says      string
	}{
		"within":             {10, 100, []func(*model.Service){nodePorts, externalIPs(10), loadBalancer(300)}, 13, ""},
		"only many ports":    {model.MaxPorts + 1, 1, nil, 1, ""},
		"ports × addresses":  {100, 1, []func(*model.Service){nodePorts, externalIPs(model.MaxPorts / 100)}, 2, "its external IPs are not served"},
		"entries":            {100, model.MaxEntries / 100, []func(*model.Service){nodePorts, externalIPs(1)}, 1, "its external IPs and node ports are not served"},
		"many source ranges": {1, 1, []func(*model.Service){nodePorts, loadBalancer(model.MaxSourceRanges + 1)}, 2, "its load-balancer addresses are not served"},
	} {
		t.Run(title, func(t *testing.T) {
			p := newPlanner("worker1")
			setLarge(p, row.ports, row.endpoints, row.edits...)
			expect(t, "the ClusterIP's endpoints", len(frontend(t, p, clusterIP, uint16(row.ports)).Outside.Endpoints), row.endpoints)
			expect(t, "frontends", len(p.Plan().Rules.Frontends), row.ports*row.addresses)
			if said := fmt.Sprint(p.Problems()); !strings.Contains(said, row.says) || (row.says == "") != (said == "[]") {
				t.Errorf("problems are %s, want %q", said, row.says)
			}
		})
	}
}

func TestAClusterIPOverBudgetGetsASubsetOnEachNode(t *testing.T) {
	const ports, endpoints = 2 * model.MaxEntries / 1000, 1000
	used := map[netip.Addr]bool{}
	for self := range nodeNumbers {
		p := newPlanner(self)
		setLarge(p, ports, endpoints)
		chosen := frontend(t, p, clusterIP, ports).Outside.Endpoints
		expect(t, "endpoints", len(chosen), endpoints/2)
		expect(t, "problems", reasons(p), "web OverBudget")
		expect(t, "blocking", p.Problems()[0].Blocking, false)
		for _, endpoint := range chosen {
			used[endpoint.Addr()] = true
		}
	}
	// Four independent halves leave out a sixteenth.
	if len(used) < endpoints*7/8 {
		t.Errorf("four nodes use only %d of %d endpoints", len(used), endpoints)
	}

	p := newPlanner("worker1")
	setLarge(p, ports, endpoints, func(s *model.Service) { s.InternalLocal = true })
	lone := []model.Endpoint{ready("edge1", 1), pod("worker1", 0x7ff, model.Ready), pod("worker1", 0x7fe, model.NotReady)}
	p.SetSlice(name("web"), "lone", &model.Slice{Family: model.IPv4, Ports: []model.SlicePort{{Name: "p0", Protocol: model.TCP, Port: 1}}, Endpoints: lone})
	if !slices.ContainsFunc(frontend(t, p, clusterIP, 1).Outside.Endpoints, func(e plan.WeightedEndpoint) bool { return e.Addr() == lone[1].Address }) {
		t.Error("the subset of a Service that is kept to its node lacks a slice's only ready pod there")
	}
}

// Each of these would take gigabytes if it were planned as it asks.
func TestRefusalComesBeforeTheMultiplication(t *testing.T) {
	for title, set := range map[string]func(*plan.Planner){
		"an EdgeService": func(p *plan.Planner) {
			setLarge(p, 100, 5*model.MaxEndpoints, headless)
			p.SetEdgeService(webOwner, edgeService())
		},
		"external IPs": func(p *plan.Planner) { setLarge(p, 1000, 10, externalIPs(50_000)) },
		"a ClusterIP":  func(p *plan.Planner) { setLarge(p, 5000, 2000) },
	} {
		p := newPlanner("edge1")
		set(p)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		p.Update()
		runtime.ReadMemStats(&after)
		expect(t, title, reasons(p), "web OverBudget")
		if allocated := (after.TotalAlloc - before.TotalAlloc) >> 20; allocated > 100 {
			t.Errorf("%s: planning allocated %d MiB", title, allocated)
		}
	}
}

func TestTooManyChecksAreReportedAndStillMade(t *testing.T) {
	for endpoints, want := range map[int]string{model.MaxChecksPerSecond / 10: "", model.MaxChecksPerSecond/10 + 1: "web HealthChecksSlowed"} {
		p := newPlanner("edge1")
		setLarge(p, 3, endpoints, headless)
		p.SetEdgeService(webOwner, edgeService(func(s *model.EdgeService) {
			s.HealthCheck = &model.HealthCheck{Interval: 100 * time.Millisecond, FailureThreshold: 2}
		}))
		p.Update()
		p.Update()
		expect(t, "problems", reasons(p), want)
		expect(t, "checks", len(p.ChecksByService()[webOwner]), endpoints)
	}
}

// Ports share their planning, which must not show.
func TestAPortIsPlannedAsIfItWereAlone(t *testing.T) {
	nodes := []model.NodeName{"edge1", "worker1", "worker2", ""}
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var ports []model.ServicePort
		parts := []*model.Slice{{Family: model.IPv4}, {Family: model.IPv4}, {Family: model.IPv4}}
		for i := range uint16(8) {
			port := model.ServicePort{Name: fmt.Sprint(i), Protocol: []model.Protocol{model.TCP, model.UDP}[i%2], Port: 1 + i, NodePort: 30000 + i}
			ports = append(ports, port)
			for _, part := range parts {
				if random.IntN(8) > 0 {
					part.Ports = append(part.Ports, model.SlicePort{Name: port.Name, Protocol: port.Protocol, Port: 100*uint16(random.IntN(2)) + 10 + i})
				}
				if i < 3 {
					part.Endpoints = append(part.Endpoints, pod(nodes[random.IntN(len(nodes))], random.IntN(2), model.EndpointState(random.IntN(3))))
				}
			}
		}
		planned := func(ports []model.ServicePort) map[plan.FrontendKey]*plan.Frontend {
			p, s := newPlanner(nodes[seed%2]), service()
			s.Ports, s.ExternalLocal, s.Affinity = ports, seed%5 == 0, time.Duration(seed%7/6)*time.Second
			p.SetService(name("web"), s)
			for i, part := range parts {
				p.SetSlice(name("web"), fmt.Sprint(i), part)
			}
			p.SetEdgeService(webOwner, edgeService(mode(model.Mode(seed%3))))
			p.Update()
			return p.Plan().Rules.Frontends
		}
		together := planned(ports)
		for i := range ports {
			for key, alone := range planned(ports[i : i+1]) {
				if got := together[key]; got.ECMP != nil && alone.ECMP != nil {
					alone.ECMP.Nodes = got.ECMP.Nodes // an address has one route, which its first port decides
				}
				alone.SharesAffinity = together[key].SharesAffinity // that is a count of ports
				if !reflect.DeepEqual(together[key], alone) {
					t.Fatalf("seed %d: %s is\n%+v, and alone\n%+v", seed, key, together[key], alone)
				}
			}
		}
	}
}

// BenchmarkLargestServices plans one endpoint's change, for which every other service's change waits.
func BenchmarkLargestServices(b *testing.B) {
	exposed := func(ports, endpoints int, edits ...func(*model.EdgeService)) func(*plan.Planner) {
		return func(p *plan.Planner) {
			setLarge(p, ports, endpoints, headless)
			p.SetEdgeService(webOwner, edgeService(edits...))
		}
	}
	checked := func(s *model.EdgeService) { s.HealthCheck = &model.HealthCheck{Interval: time.Minute} }
	for title, set := range map[string]func(*plan.Planner){
		"entries":   exposed(100, model.MaxEntries/100),
		"endpoints": exposed(model.MaxEntries/model.MaxEndpoints, model.MaxEndpoints, checked),
		"ports":     func(p *plan.Planner) { setLarge(p, 100, 2, externalIPs(model.MaxPorts/100)) },
	} {
		b.Run(title, func(b *testing.B) {
			p := newPlanner("edge1")
			set(p)
			p.Update()
			s := &model.Slice{Family: model.IPv4}
			for i := range uint16(100) {
				s.Ports = append(s.Ports, model.SlicePort{Name: fmt.Sprint("p", i), Protocol: model.TCP, Port: 1000 + i})
			}
			for i := 0; b.Loop(); i++ {
				next := *s
				next.Endpoints = []model.Endpoint{ready("edge2", i%2)}
				p.SetSlice(name("web"), "0", &next)
				if len(p.Update().Rules.Frontends) == 0 {
					b.Fatal("nothing changed")
				}
			}
		})
	}
}
