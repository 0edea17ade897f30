package plan_test

import (
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"testing"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// drafter runs each draft beside the test, so that the race detector sees what they share.
type drafter struct {
	*plan.Planner
	running []chan *plan.Draft
	// routes and frontends are the sum of the changes.
	routes    plan.Routes
	frontends map[plan.FrontendKey]*plan.Frontend
}

func newDrafter(self model.NodeName) *drafter {
	d := &drafter{Planner: newPlanner(self), frontends: map[plan.FrontendKey]*plan.Frontend{}}
	d.routes = plan.Routes{Pods: map[netip.Addr]model.NodeName{}, Direct: map[netip.Addr][]plan.NextHop{}}
	d.DraftLarge(func(draft *plan.Draft) {
		done := make(chan *plan.Draft, 1)
		d.running = append(d.running, done)
		go func() {
			draft.Run()
			done <- draft
		}()
	})
	d.update()
	return d
}

func (d *drafter) update() plan.Change {
	change := d.Update()
	d.routes.Apply(d.Delta(change))
	for _, c := range change.Rules.Frontends {
		if d.frontends[c.Key()] = c.New; c.New == nil {
			delete(d.frontends, c.Key())
		}
	}
	return change
}

func (d *drafter) finish(i int) {
	d.Finish(<-d.running[i])
	d.running = slices.Delete(d.running, i, i+1)
}

func (d *drafter) settle() {
	d.SetBusy(false)
	for d.update().More || len(d.running) > 0 {
		if len(d.running) > 0 {
			d.finish(0)
		}
	}
}

// outOfRange returns endpoints that each need a host route.
func outOfRange(node model.NodeName, first, count int) *model.Slice {
	s := slice()
	for i := first; i < first+count; i++ {
		s.Endpoints = append(s.Endpoints, model.Endpoint{Address: netip.AddrFrom4([4]byte{100, 64, byte(i >> 8), byte(i)}), Node: node, State: model.Ready})
	}
	return s
}

func TestDraftsEndInThePlanOfAFreshStart(t *testing.T) {
	for seed := range uint64(4) {
		random := rand.New(rand.NewPCG(seed, 0))
		self := []model.NodeName{"edge1", "worker1"}[seed%2]
		d, fresh, drafts := newDrafter(self), newPlanner(self), 0
		for step := range 120 {
			_, edit := randomEdit(random)
			if step%30 == 0 {
				large, object := outOfRange("worker1", random.IntN(500), 2001), name([]string{"s0", "s1"}[random.IntN(2)])
				edit = func(p *plan.Planner) { p.SetSlice(object, "large", unless(step == 60, large)) }
			}
			edit(d.Planner)
			edit(fresh)
			if d.SetBusy(random.IntN(4) == 0); len(d.running) > 0 && random.IntN(2) == 0 {
				d.finish(random.IntN(len(d.running)))
				drafts++
			}
			d.update()
		}
		d.settle()
		if got, want := summary(d.Planner), summary(fresh); got != want || drafts == 0 {
			t.Fatalf("seed %d, with %d drafts:\nafter the history: %.2000s\nafresh: %.2000s", seed, drafts, got, want)
		}
		want := fresh.Plan()
		if !reflect.DeepEqual(d.Plan(), want) || !reflect.DeepEqual(d.frontends, want.Rules.Frontends) ||
			!reflect.DeepEqual(d.routes.Pods, want.Routes.Pods) || !reflect.DeepEqual(d.routes.Direct, want.Routes.Direct) {
			t.Fatalf("seed %d: the plan, or the sum of its changes, differs from a fresh one", seed)
		}
	}
}

func TestALargeServiceComesInSlicesWithItsRoutesFirst(t *testing.T) {
	const pods = 3000
	d, large, edge := newDrafter("edge1"), name("large"), edgeService()
	owner := model.Owner{Kind: model.KindEdgeService, ObjectName: large}
	edge.Backends = []model.Backend{{Service: large.Name, Weight: 1}}
	d.SetService(large, &model.Service{Ports: service().Ports})
	d.SetSlice(large, "a", outOfRange("worker1", 0, pods))
	d.SetEdgeService(owner, edge)
	d.SetService(name("small"), service())
	if changed := d.update().Rules.Frontends; len(changed) != 1 || changed[0].New.Owner.Name != "small" {
		t.Fatalf("before the draft is finished, these change: %+v", changed)
	}

	for len(d.running) > 0 {
		d.finish(0)
	}
	for more := true; more; {
		expect(t, "planned before the last slice", d.Planned(owner), false)
		d.SetBusy(false)
		change := d.update()
		if more = change.More; len(change.Addresses) > 200 || more && (change.Served || len(change.Rules.Frontends) > 0) {
			t.Fatalf("with %d routes in, a slice has %d routes and %d frontends", len(d.routes.Pods), len(change.Addresses), len(change.Rules.Frontends))
		}
		d.SetBusy(true)
		expect(t, "routes while the kernel is busy", len(d.update().Addresses), 0)
	}
	expect(t, "planned", d.Planned(owner), true)
	expect(t, "routes", len(d.routes.Pods), pods)
	expect(t, "frontends", len(d.frontends), 2)
}

func TestManyPortsComeInSlices(t *testing.T) {
	d, s := newDrafter("worker1"), service()
	for port := range uint16(2500) {
		s.Ports = append(s.Ports, model.ServicePort{Protocol: model.SCTP, Port: 1 + port})
	}
	for _, next := range []*model.Service{s, nil} {
		d.SetService(name("large"), next)
		d.update()
		d.finish(0)
		before := len(d.frontends)
		expect(t, "frontends in the first slice", len(d.update().Rules.Frontends), 1000)
		d.settle()
		expect(t, "frontends before and after", before+len(d.frontends), len(s.Ports))
	}
}

func TestAChangeOfRoleDoesNotWaitForDrafts(t *testing.T) {
	d := newDrafter("edge1")
	d.SetService(name("large"), service())
	d.SetSlice(name("large"), "a", outOfRange("worker1", 0, 3000))
	d.update()
	expect(t, "frontends while the draft runs", len(d.frontends), 0)
	worker := node("edge1")
	worker.ID = 0
	d.SetNode("edge1", worker)
	d.update()
	expect(t, "frontends as a worker", len(d.frontends), 1)

	d.SetService(name("large"), nil)
	d.update()
	d.settle()
	expect(t, "frontends after a deletion, though the old draft has finished", len(d.frontends), 0)
}
