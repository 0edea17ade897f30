package dataplane_test

import (
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// cpuTime includes the kernel's time, and that of the programs that a back end starts.
func cpuTime() (total time.Duration) {
	for _, who := range []int{unix.RUSAGE_SELF, unix.RUSAGE_CHILDREN} {
		var usage unix.Rusage
		_ = unix.Getrusage(who, &usage) // fails only for other arguments
		total += time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	return total
}

// BenchmarkOneService measures what a back end spends to make a dual-stack service, add a pod to it and delete it.
func BenchmarkOneService(b *testing.B) {
	limits := model.Limits{NewPerSecond: 10, Open: 10, SYNProxy: true}
	for _, test := range []struct {
		name string
		shape
	}{
		{"100 ports 17 pods", shape{ports: 100, backends: []backend{{1, 0, 1, 8000}, {1, 1, 16, 8000}}}},
		{"100 ports 17 pods weighted", shape{ports: 100, backends: []backend{{1000, 0, 1, 8000}, {1, 1, 16, 8000}}}},
		{"100 ports 17 pods two targets", shape{ports: 100, backends: []backend{{1, 0, 1, 8000}, {1, 1, 16, 9000}}}},
		{"100 ports 17 pods two targets weighted", shape{ports: 100, backends: []backend{{1000, 0, 1, 8000}, {1, 1, 16, 9000}}}},
		{"100 ports 2 pods", shape{ports: 100, backends: evenly(2)}},
		{"100 ports 2 pods 256 sources", shape{ports: 100, backends: evenly(2), sourceRanges: 256}},
		{"1 port 400 pods", shape{ports: 1, backends: evenly(400)}},
		{"1 port 400 pods affinity", shape{ports: 1, backends: evenly(400), affinity: time.Hour}},
		{"10 ports 400 pods", shape{ports: 10, backends: evenly(400)}},
		{"10 ports 400 pods affinity", shape{ports: 10, backends: evenly(400), affinity: time.Hour}},
		{"100 ports 100 pods", shape{ports: 100, backends: evenly(100)}},
		{"100 ports 100 pods Direct affinity", shape{ports: 100, backends: evenly(100), mode: model.ModeDirect, affinity: time.Hour}},
		{"100 ports 100 pods stateless", shape{protocol: model.UDP, ports: 100, backends: evenly(100), mode: model.ModeDirect, stateless: true}},
		{"100 ranges 100 pods limits", shape{ports: 100, backends: evenly(100), portRanges: true, sourceRanges: 256, limits: limits}},
		{"1 port 5000 pods", shape{ports: 1, backends: evenly(5000)}},
		{"1 port 5000 pods weighted", shape{ports: 1, backends: []backend{{1000, 0, 1, 8000}, {1, 1, 4999, 8000}}}},
	} {
		test.protocol = max(test.protocol, model.TCP)
		for _, kind := range []kernel{{}, {"nft"}} {
			for _, node := range []model.NodeName{theEdge, theWorker} {
				b.Run(kind.String()+"/"+string(node)+"/"+test.name, func(b *testing.B) { test.measure(b, kind, node) })
			}
		}
	}
}

func (s shape) measure(b *testing.B, kind kernel, node model.NodeName) {
	n := startLoopNode(b, kind, node)
	grown := s
	grown.backends = slices.Clone(s.backends)
	grown.backends[len(s.backends)-1].pods++
	spent := map[string]time.Duration{}
	apply := func(step string, change plan.RulesChange) {
		start := cpuTime()
		if err := n.backend.Apply(b.Context(), &n.planner.Plan().Rules, change); err != nil {
			b.Fatal(err)
		}
		spent[step] += cpuTime() - start
	}
	for b.Loop() {
		apply("make", s.set(n.planner))
		apply("change", grown.set(n.planner))
		n.planner.SetEdgeService(theOwner, nil)
		apply("delete", n.planner.Update().Rules)
	}
	for step, total := range spent {
		b.ReportMetric(total.Seconds()*1000/float64(b.N), step+"-cpu-ms")
	}
}
