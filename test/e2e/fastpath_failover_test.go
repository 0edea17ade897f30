package e2e

import (
	"testing"

	"github.com/edgelb/edgelb/test/lab"
)

// TestFastPathFailover moves open flows between edges whose choices for new ones differ.
func TestFastPathFailover(t *testing.T) {
	t.Parallel()
	s := startFailoverScene(t, lab.Options{FastPath: lab.FastPathOff}, lab.Mix{lab.Bulk: 6, lab.Talk: 30, lab.Push: 10, lab.Idle: 60, lab.Datagrams: 20})
	fast := s.Host("edge1")
	for _, hook := range hooks {
		t.Run(string(hook)+" beside off", func(t *testing.T) {
			fast.SwitchFastPath(t, hook)
			s.awaitRoutes(t, s.Edges()...)
			s.hold(t)
			s.changeEndpoints(t)
			for _, edge := range s.Edges() {
				s.load.ForgetDatagrams(s.podsOn(edge)...)
			}
			for _, edge := range s.Edges() {
				before := lab.FastPathCountsOf(t, fast)
				s.load.AwaitBulk(t, 8*failoverWindow)
				s.loseEdge(t, edge, func() {
					others := s.load.Without(edge)
					others.NoneBroken(t)
					others.AwaitBulk(t, 4*failoverWindow)
				})
				s.whole(t)
				if counts := lab.FastPathCountsOf(t, fast).Since(before); counts.Forwarded < 100 {
					t.Errorf("the program counted only %+v", counts)
				}
			}
		})
	}
}
