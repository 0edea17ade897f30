package dataplane_test

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// Each shape differs from the one before in its layout, or in which endpoint has which slot.
var largeShapes = []shape{
	{ports: 1, backends: []backend{{1, 1, 300, 8000}, {1, 301, 300, 8000}}},
	{ports: 1, backends: []backend{{1, 0, 300, 8000}, {1, 300, 300, 8000}}},
	{ports: 1, backends: []backend{{9, 0, 100, 8000}, {1, 100, 950, 8000}}, sourceRanges: 600, highestSources: true},
	{ports: 1, backends: []backend{{1, 0, 100, 8000}, {1, 100, 450, 9000}}, affinity: time.Hour},
	{ports: 1, backends: []backend{{1, 0, 1, 8000}, {1, 1, 1, 8000}}},
}

func TestEverySliceOfALargeChangeForwards(t *testing.T) {
	onEachKernel(t, func(t *testing.T, kind kernel) {
		n := startLoopNode(t, kind, theWorker)
		n.serve(t, largeShapes[len(largeShapes)-1])
		for i, s := range largeShapes {
			n.startPods(t, s)
			s.protocol = model.UDP
			n.writeInSlices(t, kind, s.set(n.planner), func() {
				for _, family := range bothFamilies {
					if slices.Contains(n.ask(t, servicePort(family, 0), 5), netip.AddrPort{}) {
						t.Fatalf("on the way to shape %d, %s flows were dropped", i, family)
					}
				}
			})
			for _, family := range bothFamilies {
				s.checkShares(t, family, 0, n.ask(t, servicePort(family, 0), 200))
			}
		}
	})
}

func TestSlicesAddUpToWhatAFirstStartWrites(t *testing.T) {
	twoTargets := []backend{{1, 0, 300, 8000}, {2, 300, 300, 9000}}
	ranges := shape{protocol: model.TCP, ports: 2, backends: twoTargets, portRanges: true}
	shifted := ranges
	shifted.shift, shifted.backends = 20, []backend{{1, 600, 300, 8000}, {1, 900, 300, 8000}}
	shapes := []shape{
		{protocol: model.TCP, ports: 10, backends: shifted.backends, limits: model.Limits{Open: 1, SYNProxy: true}},
		ranges, shifted,
		{protocol: model.UDP, ports: 2, backends: twoTargets, mode: model.ModeDirect, stateless: true, sourceRanges: 600},
	}
	for _, test := range []struct {
		kind   kernel
		node   model.NodeName
		shapes []shape
	}{
		{kernel{}, theEdge, shapes},
		{kernel{}, theWorker, shapes},
		{kernel{"nft"}, theEdge, []shape{{protocol: model.TCP, ports: 2, backends: evenly(800)}, shifted}},
	} {
		t.Run(test.kind.String()+" on the "+string(test.node), func(t *testing.T) {
			n := startLoopNode(t, test.kind, test.node)
			for _, s := range test.shapes {
				n.writeInSlices(t, test.kind, s.set(n.planner), func() {})
				if err := n.backend.Try(t.Context(), &n.planner.Plan().Rules); err != nil {
					t.Errorf("on trial, the kernel refuses rules that it has: %.500s", err)
				}
			}
			n.planner.SetEdgeService(theOwner, nil)
			n.writeInSlices(t, test.kind, n.planner.Update().Rules, func() {})
		})
	}
}

func (n *loopNode) writeInSlices(t *testing.T, kind kernel, change plan.RulesChange, afterEach func()) {
	t.Helper()
	writes := n.backend.Split(change.Frontends)()
	if len(writes) < 4 {
		t.Errorf("the change takes only %d writes", len(writes))
	}
	for _, write := range writes {
		if err := write(t.Context(), &n.planner.Plan().Rules); err != nil {
			t.Fatalf("%.500s", err)
		}
		afterEach()
	}
	if drifted, err := n.backend.Drifted(t.Context()); drifted || err != nil {
		t.Errorf("drifted: %t, error: %v", drifted, err)
	}
	if _, wrote := kind.start(t, n.planner); wrote {
		t.Fatal("a restart changed the rules")
	}
}
