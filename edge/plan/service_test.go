package plan_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

func hinted(endpoint model.Endpoint, zone string, nodes ...model.NodeName) model.Endpoint {
	endpoint.Hints = &model.Hints{Zones: []string{zone}, Nodes: nodes}
	return endpoint
}

func TestClusterIPChoosesEndpoints(t *testing.T) {
	here, there := ready("worker1", 1), ready("worker2", 1)
	leaving := pod("worker1", 2, model.Terminating)
	for title, row := range map[string]struct {
		endpoints []model.Endpoint
		local     bool
		want      string
		drop      bool
	}{
		"all that are ready":              {endpoints: []model.Endpoint{there, here, leaving, pod("worker2", 2, model.NotReady)}, want: "cluster 11.1 12.1"},
		"terminating as a last resort":    {endpoints: []model.Endpoint{leaving, pod("worker2", 2, model.NotReady)}, want: "cluster 11.2"},
		"none":                            {want: "none"},
		"a pod listed twice counts once":  {endpoints: []model.Endpoint{pod("worker1", 1, model.NotReady), here, here}, want: "cluster 11.1"},
		"zone hints":                      {endpoints: []model.Endpoint{hinted(here, "west"), hinted(there, "east")}, want: "cluster 12.1"},
		"hints on only some are ignored":  {endpoints: []model.Endpoint{here, hinted(there, "east")}, want: "cluster 11.1 12.1"},
		"hints for no one here":           {endpoints: []model.Endpoint{hinted(here, "west"), hinted(there, "west")}, want: "cluster 11.1 12.1"},
		"node hints before zone hints":    {endpoints: []model.Endpoint{hinted(here, "east", "worker1"), hinted(there, "east", "worker2")}, want: "cluster 11.1"},
		"local, terminating before afar":  {endpoints: []model.Endpoint{leaving, there}, local: true, want: "cluster 11.2", drop: true},
		"local with none here is dropped": {endpoints: []model.Endpoint{there}, local: true, want: "none", drop: true},
		"local with none at all refuses":  {local: true, want: "none"},
	} {
		t.Run(title, func(t *testing.T) {
			p, s := newPlanner("worker1"), service()
			s.InternalLocal = row.local
			p.SetService(name("web"), s)
			p.SetSlice(name("web"), "a", slice(row.endpoints...))
			got := frontend(t, p, clusterIP, 80)
			expect(t, "endpoints", show(got.Outside), row.want)
			expect(t, "drop", got.DropUnserved, row.drop)
		})
	}
}

func TestExternalTrafficPolicy(t *testing.T) {
	p, s := newPlanner("worker1"), service()
	s.Ports[0].NodePort = 30080
	p.SetService(name("web"), s)
	p.SetSlice(name("web"), "a", slice(ready("worker1", 1), ready("worker2", 1)))
	expect(t, "Cluster", show(frontend(t, p, addr("10.0.11.10"), 30080).Outside), "masquerade 11.1 12.1")

	local := *s
	local.ExternalLocal, local.HealthCheckNodePort = true, 32000
	p.SetService(name("web"), &local)
	got := frontend(t, p, addr("10.0.11.10"), 30080)
	expect(t, "Local from outside", show(got.Outside), "keep 11.1")
	expect(t, "Local from inside", show(got.Inside), "cluster 11.1 12.1")
	expect(t, "health port", p.Plan().HealthPorts[name("web")], plan.HealthPort{Port: 32000, Ready: 1})
}

func TestAnExternalIPCannotTakeAnAllocatedAddress(t *testing.T) {
	p, thief := newPlanner("worker1"), service()
	thief.ClusterIPs, thief.ExternalIPs = []netip.Addr{addr("10.96.0.66")}, []netip.Addr{clusterIP}
	victim := service()
	victim.Created = time.Unix(1000, 0)
	p.SetService(name("thief"), thief)
	p.SetService(name("web"), victim)
	expect(t, "owner", frontend(t, p, clusterIP, 80).Owner.Name, "web")
	expect(t, "problems", reasons(p), "thief AddressConflict")

	p.SetService(name("web"), nil)
	expect(t, "owner once the address is free", frontend(t, p, clusterIP, 80).Owner.Name, "thief")
	expect(t, "problems then", reasons(p), "")
}

func TestAServiceOfAMissingFamilyBlocksNoOther(t *testing.T) {
	p, s := newPlanner("worker1"), service()
	s.ClusterIPs = append(s.ClusterIPs, addr("fd00::10"))
	p.SetService(name("web"), s)
	frontend(t, p, clusterIP, 80)
	expect(t, "frontends", len(p.Plan().Rules.Frontends), 1)
	expect(t, "problems", reasons(p), "web FamilyMissing")
}

func TestMarks(t *testing.T) {
	for _, row := range []struct {
		mask  uint32
		bit   int
		edges model.EdgeID
	}{{0x3f, 6, 62}, {0xff000000, 0, 254}, {0x30, 31, 2}, {0x3f, 5, 0}, {0x3f, 32, 0}, {0x3f, -1, 0}, {0x5, 6, 0}, {0, 6, 0}, {0x1ff, 20, 0}} {
		marks, err := model.NewMarks(row.mask, row.bit)
		if (err != nil) != (row.edges == 0) {
			t.Errorf("mask %#x, bit %d: error %v", row.mask, row.bit, err)
		} else if err == nil && (marks.MaxEdgeID() != row.edges || marks.Return(row.edges)&^row.mask != 0 || marks.Return(row.edges) == marks.Steer()) {
			t.Errorf("mask %#x: %d edges, the last with mark %#x", row.mask, marks.MaxEdgeID(), marks.Return(row.edges))
		}
	}
}
