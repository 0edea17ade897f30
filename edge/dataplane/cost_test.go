package dataplane_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgelb/edgelb/edge/dataplane/iptables"
	"github.com/edgelb/edgelb/edge/dataplane/nftables"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// cost is what a service adds to a node's ruleset. It is counted and never loaded: kernel memory has no cap.
type cost struct {
	// entries are chains, rules, sets and elements.
	entries int
	// sets, and the lists of xt_recent, are found by a linear search, so their time is the square of their number.
	sets int
}

var (
	nftSet     = regexp.MustCompile(`(?m)^add (set|map) |^add rule .*? \{ [^}]*, `)
	recentList = regexp.MustCompile(`--name \S+`)
)

func costOfRules(rules *plan.Rules, dataplane model.Dataplane) cost {
	if dataplane == model.IPTables {
		text := iptables.Render(rules)
		return cost{strings.Count(text, "\n"), len(slices.Compact(slices.Sorted(slices.Values(recentList.FindAllString(text, -1)))))}
	}
	text := nftables.Render(rules)
	return cost{strings.Count(text, "\n") + strings.Count(text, ", "), len(nftSet.FindAllStringIndex(text, -1))}
}

func (s shape) cost(t *testing.T, node model.NodeName, dataplane model.Dataplane) cost {
	t.Helper()
	p := emptyPlanner(node, dataplane)
	before := costOfRules(&p.Plan().Rules, dataplane)
	if changed := len(s.set(p).Frontends); changed != 2*s.ports {
		t.Fatalf("%d ports in two families gave %d frontends: %v", s.ports, changed, p.Problems())
	}
	after := costOfRules(&p.Plan().Rules, dataplane)
	return cost{after.entries - before.entries, after.sets - before.sets}
}

func onEachNode(t *testing.T, dataplanes []model.Dataplane, test func(t *testing.T, costOf func(shape) cost)) {
	for _, dataplane := range dataplanes {
		for _, node := range []model.NodeName{theEdge, theWorker} {
			t.Run(string(dataplane)+" on the "+string(node), func(t *testing.T) {
				test(t, func(s shape) cost { return s.cost(t, node, dataplane) })
			})
		}
	}
}

var (
	bothDataplanes = []model.Dataplane{model.NFTables, model.IPTables}
	onlyNFTables   = bothDataplanes[:1]
)

func TestWeightsCostAtMostTwiceEqualOnes(t *testing.T) {
	onEachNode(t, bothDataplanes, func(t *testing.T, costOf func(shape) cost) {
		for _, ports := range []int{1, 10, 100} {
			for _, targetPort := range []uint16{8000, 9000} {
				withWeight := func(weight uint32) cost {
					return costOf(shape{protocol: model.TCP, ports: ports, backends: []backend{{weight, 0, 1, 8000}, {1, 1, 16, targetPort}}})
				}
				if equal, weighted := withWeight(1), withWeight(1000); weighted.entries > 2*equal.entries {
					t.Fatalf("%d ports: %d entries with weights, %d without", ports, weighted.entries, equal.entries)
				}
			}
		}
	})
}

func TestSourceRangesCostPortsPlusRanges(t *testing.T) {
	onEachNode(t, bothDataplanes, func(t *testing.T, costOf func(shape) cost) {
		const ports, ranges = 100, 256
		for _, portRanges := range []bool{false, true} {
			open := shape{protocol: model.TCP, ports: ports, backends: evenly(2), portRanges: portRanges, limits: model.Limits{SYNProxy: true}}
			restricted := open
			restricted.sourceRanges = ranges
			if added := costOf(restricted).entries - costOf(open).entries; added > 8*(ports+ranges) {
				t.Errorf("%d source ranges on %d ports add %d entries", ranges, ports, added)
			}
		}
	})
}

func TestAffinityCostsAboutWhatNoneDoes(t *testing.T) {
	onEachNode(t, onlyNFTables, func(t *testing.T, costOf func(shape) cost) {
		for _, plain := range []shape{
			{ports: 1, backends: evenly(400)},
			{ports: 10, backends: evenly(400)},
			{ports: 10, backends: evenly(400), clusterIP: true},
			{ports: 10, backends: evenly(400), mode: model.ModeDirect},
			{ports: 10, backends: []backend{{1, 0, 200, 8000}, {1, 200, 200, 9000}}},
		} {
			plain.protocol = model.TCP
			sticky := plain
			sticky.affinity = time.Hour
			without, with := costOf(plain), costOf(sticky)
			if with.entries > 2*without.entries || with.sets > without.sets+8+4*plain.ports {
				t.Errorf("%+v: %+v with affinity, %+v without", plain, with, without)
			}
		}
	})
}

func TestPortsShareTheirEndpoints(t *testing.T) {
	const ports, pods = 100, 200
	for name, s := range map[string]shape{
		"ClusterIP":   {clusterIP: true},
		"Masquerade":  {mode: model.ModeMasquerade},
		"Direct":      {mode: model.ModeDirect},
		"affinity":    {mode: model.ModeMasquerade, affinity: time.Hour},
		"port ranges": {portRanges: true},
	} {
		t.Run(name, func(t *testing.T) {
			onEachNode(t, onlyNFTables, func(t *testing.T, costOf func(shape) cost) {
				s.protocol, s.ports, s.backends = model.TCP, ports, evenly(pods)
				if got := costOf(s).entries; got > 20*(ports+pods) {
					t.Errorf("%d ports and %d pods take %d entries", ports, pods, got)
				}
			})
		})
	}
}

func TestIPTablesKeepsOneListOfSourcesForEachPod(t *testing.T) {
	s := shape{protocol: model.TCP, ports: 10, backends: evenly(40), affinity: time.Hour}
	if lists := s.cost(t, theEdge, model.IPTables).sets; lists != 2*40 {
		t.Errorf("40 pods in two families have %d lists", lists)
	}
}

func TestIPTablesSharesEndpointsWhereThePortStays(t *testing.T) {
	s := shape{protocol: model.UDP, ports: 100, backends: evenly(100), portRanges: true}
	if got := s.cost(t, theEdge, model.IPTables).entries; got > 20*(100+100) {
		t.Errorf("100 port ranges and 100 pods take %d entries", got)
	}
}
