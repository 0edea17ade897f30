package bench_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/edgelb/edgelb/test/lab"
)

// BenchmarkBFDWithdrawal reports how long the router's kernel keeps routing to an
// edge that has gone silent, with BFD at 3 x 300 ms and graceful restart on.
func BenchmarkBFDWithdrawal(b *testing.B) {
	for _, kind := range []lab.RouterKind{lab.BIRD, lab.FRR} {
		b.Run(string(kind), func(b *testing.B) {
			l := lab.Start(b, lab.Options{Router: kind, Nodes: []string{"edge1", "edge2", "worker1"}, NoPeers: true})
			for _, edge := range l.Edges() {
				edge.Peer(b, edge.Name, fmt.Sprint("address: ", edge.Gateway.V4),
					"bfd: {intervalMilliseconds: 300, multiplier: 3}", "gracefulRestart: {}")
			}
			l.Pods(b, "web", lab.Placement{"worker1": 1})
			address, silent, other := l.Expose(b, "web").V4, l.Host("edge1"), l.Host("edge2")

			var delays []time.Duration
			for b.Loop() {
				l.Router.AwaitRoute(b, address, silent, other)
				// The status may predate the last cut, so allow BFD its slow start, and vary the phase.
				silent.AwaitBFD(b, silent.Name)
				time.Sleep(2*time.Second + rand.N(300*time.Millisecond))

				// Cutting takes a while. Stopping the agent first makes the silence begin at a known moment.
				began := time.Now()
				silent.Agent.Signal(syscall.SIGSTOP)
				silent.Cut(b)
				for l.Router.RoutesVia(b, address, other) != nil {
					if time.Sleep(2 * time.Millisecond); time.Since(began) > lab.Patience {
						b.Fatal("the router kept the edge")
					}
				}
				delays = append(delays, time.Since(began))
				silent.Agent.Signal(syscall.SIGCONT)
				silent.Restore(b)
			}
			slices.Sort(delays)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(delays[len(delays)/2].Milliseconds()), "median-ms")
			b.ReportMetric(float64(delays[len(delays)-1].Milliseconds()), "worst-ms")
		})
	}
}
