package edge

import (
	"net/netip"
	"testing"
	"time"

	"go4.org/netipx"

	"github.com/edgelb/edgelb/edge/model"
)

func TestLeavingPhases(t *testing.T) {
	const delay = 10 * time.Second
	type step struct {
		at            time.Duration
		drain, cutOff bool
		want          leavePhase
		wantRejoined  bool
	}
	for name, c := range map[string]struct {
		withdrawn bool
		steps     []step
	}{
		"a drain, then its end": {steps: []step{
			{drain: true, want: phaseWarning},
			{at: delay, drain: true, want: phaseSettling},
			{at: delay + settleDelay, drain: true, want: phaseDrained},
			{at: time.Minute, want: phaseServing},
			{at: time.Hour, drain: true, want: phaseWarning},
		}},
		"a restart after a drain": {withdrawn: true, steps: []step{{drain: true, want: phaseDrained}}},
		"a short cut":             {steps: []step{{cutOff: true}, {at: time.Second, wantRejoined: true}, {at: cutOffDelay, cutOff: true}}},
		"a long cut": {steps: []step{
			{cutOff: true}, {at: cutOffDelay, cutOff: true, want: phaseCutOff}, {at: time.Minute, wantRejoined: true},
		}},
	} {
		var l leaving
		start := time.Unix(1e9, 0)
		for _, s := range c.steps {
			rejoined := l.step(start.Add(s.at), EdgeReport{Drain: s.drain, Withdrawn: c.withdrawn}, s.cutOff, delay)
			if l.phase != s.want || rejoined != s.wantRejoined {
				t.Errorf("%s, at %v: phase %d, rejoined %t", name, s.at, l.phase, rejoined)
			}
		}
	}
}

func TestOthersServe(t *testing.T) {
	prefix := netip.MustParsePrefix("203.0.113.1/32")
	var builder netipx.IPSetBuilder
	builder.AddPrefix(prefix)
	announced, err := builder.IPSet()
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		name   string
		other  model.NodeName
		report EdgeReport
		dead   bool
		phase  leavePhase
		want   bool
	}{
		{"another edge announces it", "a", EdgeReport{Announced: announced}, false, phaseDrained, true},
		{"no other does", "a", EdgeReport{}, false, phaseDrained, false},
		{"the other is dead", "a", EdgeReport{Announced: announced}, true, phaseDrained, false},
		{"the other seems dead to one that is cut off", "a", EdgeReport{Announced: announced}, true, phaseCutOff, true},
		{"both are cut off", "a", EdgeReport{Announced: announced, CutOff: true}, true, phaseCutOff, false},
		{"both drain, and this one is first", "z", EdgeReport{Announced: announced, Drain: true}, false, phaseDrained, true},
		{"both drain, and this one is last", "a", EdgeReport{Announced: announced, Drain: true}, false, phaseDrained, false},
	} {
		edges := map[model.NodeName]EdgeReport{"m": {Announced: announced}, c.other: c.report}
		if got := othersServe("m", edges, map[model.NodeName]bool{c.other: c.dead}, c.phase)(prefix); got != c.want {
			t.Errorf("%s: may withdraw = %t", c.name, got)
		}
	}
}
