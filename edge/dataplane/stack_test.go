package dataplane_test

import (
	"errors"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/edgelb/edgelb/edge/dataplane"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

func TestOnlyProvenLossIsBroken(t *testing.T) {
	withStack(t, func(s *stackScene) {
		s.with(func() { s.writeErr = errors.New("no space") })
		s.expect(2*time.Hour, dataplane.Behind, 1) // the audit has failed
		s.set("mail", 1, 1)
		s.with(func() { s.readErr = errors.New("cannot list") })
		s.expect(time.Minute, dataplane.Unknown, 1)
		s.with(func() { s.readErr = nil })
		s.expect(time.Minute, dataplane.Behind, 1)
		s.with(func() { s.lost, s.drifted = true, true })
		s.expect(1500*time.Millisecond, dataplane.Broken, 1)
		s.with(func() { s.writeErr = nil })
		s.expectAllWritten()
	})
}

func TestRoutesDoNotWaitForRules(t *testing.T) {
	withStack(t, func(s *stackScene) {
		var prunes int
		s.with(func() { s.writeTime, prunes = time.Minute, s.prunes })
		s.set("mail", 1, 1)
		s.expect(time.Second, dataplane.InSync, 1)
		s.submit(plan.Delta{Topology: &plan.Routes{Return: map[model.EdgeID]model.NodeName{1: "edge2"}}})
		s.expect(0, dataplane.InSync, 1)
		s.with(func() {
			if s.returns[1] != "edge2" || s.prunes != prunes {
				t.Errorf("while rules are written: the return paths are %v, and routes were removed %d times", s.returns, s.prunes-prunes)
			}
		})
		s.expectAllWritten()
		s.with(func() {
			if s.prunes == prunes {
				t.Error("the routes that no rule needs are still there")
			}
		})
	})
}

func TestWritesDoNotWaitForListings(t *testing.T) {
	withStack(t, func(s *stackScene) {
		s.with(func() { s.listTime = time.Minute })
		var scrape sync.WaitGroup
		defer scrape.Wait()
		scrape.Go(func() { _, _ = s.stack.Traffic(s.t.Context()) })
		for range 30 { // long enough for both kinds of conntrack listing to begin
			s.set("web", 1+int(s.generation%2), 1)
			s.expect(0, dataplane.InSync, s.generation)
			time.Sleep(3 * time.Second)
		}
	})
}

func TestASmallChangeOvertakesALargeOne(t *testing.T) {
	withStack(t, func(s *stackScene) {
		s.with(func() { s.writeTime = time.Second })
		s.set("large", 20, 1000)
		time.Sleep(1500 * time.Millisecond)
		s.set("small", 1, 1)
		s.expectPending(s.expect(1500*time.Millisecond, dataplane.InSync, 3), "large")
		s.with(func() {
			if !slices.Equal(s.writes[len(s.writes)-1], []string{"small"}) {
				t.Errorf("the writes were %v", s.writes)
			}
		})
		for range 360 {
			s.set("small", 1, 1)
			time.Sleep(time.Second / 2)
		}
		if pending := s.stack.State().Pending; len(pending) > 0 {
			t.Errorf("constant small changes starve %v", pending)
		}
		s.expectAllWritten()
	})
}

func TestASmallChangeDoesNotWaitWhileALargeOneIsSplit(t *testing.T) {
	withStack(t, func(s *stackScene) {
		s.with(func() { s.splitTime = time.Minute })
		s.set("large", 1, 5000)
		s.expect(time.Second, dataplane.InSync, 2)
		s.set("small", 1, 1)
		s.expectPending(s.expect(0, dataplane.InSync, 3), "large")
		s.expectAllWritten()
	})
}

func TestLargeServicesTakeTurns(t *testing.T) {
	withStack(t, func(s *stackScene) {
		s.with(func() { s.writeTime = time.Second })
		s.set("huge", 20, 5000)
		time.Sleep(1500 * time.Millisecond)
		s.set("large", 1, 2000)
		s.expectPending(s.expect(8*time.Second, dataplane.InSync, 3), "huge")
		s.expectAllWritten()
	})
}

// Or a new service whose pods keep changing would never be announced.
func TestAnUpdateIsWrittenThoughNewerOnesKeepComing(t *testing.T) {
	withStack(t, func(s *stackScene) {
		s.with(func() { s.writeTime = 100 * time.Millisecond })
		all := func(plan.ServiceAddress) bool { return true }
		for round := range 60 {
			s.set("large", 20, 5000)
			time.Sleep(time.Second / 2)
			var written int
			s.with(func() { written = len(s.rules) - 1 })
			if has := s.stack.State().Has(2, all); has && written < 20 || !has && round == 59 {
				t.Fatalf("after %d updates, with %d of 20 ports written, it has the first: %t", round+1, written, has)
			}
		}
		if s.stack.State().Has(s.generation, all) {
			t.Error("it has the last update at once")
		}
	})
}

func TestAServiceWhoseSliceFailedStaysPending(t *testing.T) {
	withStack(t, func(s *stackScene) {
		s.with(func() { s.writeTime = time.Second })
		s.set("large", 1, 5000)
		s.expect(500*time.Millisecond, dataplane.InSync, 2)
		s.with(func() { s.writeErr = errors.New("no space") })
		s.expectPending(s.expect(time.Minute, dataplane.Behind, 2), "large")
		s.with(func() { s.writeErr = nil })
		s.expectAllWritten()
	})
}

func TestANewRoleIsWrittenWhole(t *testing.T) {
	for edge, pending := range map[bool][]string{false: {"large"}, true: nil} {
		withStack(t, func(s *stackScene) {
			s.with(func() { s.writeTime = time.Second })
			s.set("large", 20, 5000)
			time.Sleep(1500 * time.Millisecond)
			s.submit(plan.Delta{Host: &plan.Host{Tunnel: &plan.Tunnel{Edge: edge}}})
			s.expectPending(s.expect(3*time.Second, dataplane.InSync, 3), pending...)
			s.expectAllWritten()
		})
	}
}

func TestARefusedServiceCostsOnlyItself(t *testing.T) {
	withStack(t, func(s *stackScene) {
		s.with(func() { s.refuses = "odd" })
		s.set("odd", 2, 1)
		s.set("mail", 1, 1)
		s.expect(time.Second, dataplane.Behind, 1) // until the plan has heard of it
		if refused := s.stack.Facts().Refused; !slices.Equal(slices.Collect(maps.Values(refused)), []string{"no such module"}) {
			t.Fatalf("refused: %v", refused)
		}
		s.set("odd", 3, 1)
		s.expect(time.Minute, dataplane.InSync, 4)

		s.with(func() { s.refuses = "" })
		s.expect(3*time.Minute, dataplane.InSync, 4)
		s.submit(plan.Delta{})
		s.expectAllWritten()
	})
}

func TestAPlanForAnotherMachineIsNotWritten(t *testing.T) {
	withStack(t, func(s *stackScene) {
		s.with(func() { s.machine.UplinkMTU = 9000 })
		s.underlay = netip.MustParseAddr("10.0.1.10")
		s.set("web", 0, 0)
		s.expect(time.Minute, dataplane.InSync, 1)
		s.submit(plan.Delta{})
		s.expectAllWritten()
	})
}

func TestAFormerEndpointsRouteGoesWhenAnotherPodHasItsAddress(t *testing.T) {
	withStack(t, func(s *stackScene) {
		frontend := &plan.Frontend{FrontendKey: plan.FrontendKey{Address: netip.MustParseAddr("203.0.113.1")}, Owner: model.Owner{ObjectName: model.ObjectName{Name: "new"}}, Outside: &plan.EndpointSet{
			Source: plan.SourceSteer, Endpoints: []plan.WeightedEndpoint{{AddrPort: netip.AddrPortFrom(formerPod, 80)}},
		}}
		for _, reused := range []bool{false, true} {
			if reused {
				s.submit(plan.Delta{Frontends: []plan.FrontendChange{{New: frontend}}})
			}
			s.expect(time.Minute, dataplane.InSync, s.generation)
			s.with(func() {
				if s.collected != reused {
					t.Errorf("address reused: %t; route removed: %t", reused, s.collected)
				}
			})
		}
	})
}

func TestTheStackEndsWithThePlan(t *testing.T) {
	names := []string{"web", "mail", "odd", "a", "b", "c"}
	for seed := range uint64(30) {
		withStack(t, func(s *stackScene) {
			random := rand.New(rand.NewPCG(seed, 0))
			for range 60 {
				s.with(func() {
					s.writeTime, s.drifted = time.Duration(random.IntN(300))*time.Millisecond, random.IntN(10) == 0
					s.splitTime = time.Duration(random.IntN(300)) * time.Millisecond
					s.writeErr, s.refuses = []error{errors.New("no space"), nil, nil, nil, nil}[random.IntN(5)], []string{"odd", "", ""}[random.IntN(3)]
				})
				s.set(names[random.IntN(len(names))], random.IntN(21), random.IntN(400))
				time.Sleep(time.Duration(random.IntN(2000)) * time.Millisecond)
			}
			s.with(func() { s.writeErr, s.refuses = nil, "" })
			for range 3 { // the planner hears of each refusal's end
				time.Sleep(3 * time.Minute)
				s.submit(plan.Delta{})
			}
			s.expectAllWritten()
		})
	}
}
