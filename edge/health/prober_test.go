package health

import (
	"log/slog"
	"maps"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/test/netspace"
)

var quiet = slog.New(slog.DiscardHandler)

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func TestLiveness(t *testing.T) {
	// A round is answered (+), unanswered (-), or one in which nothing could be sent (space).
	for rounds, wantDead := range map[string]bool{
		"---":           false,
		"----":          true,
		"---+---":       false,
		"-         --":  false,
		"--        --":  true,
		"----++":        true,
		"----+++":       false,
		"----++-++":     true,
		"----         ": true,
	} {
		var l liveness
		for _, round := range rounds {
			l.sent, l.answered = round != ' ', round == '+'
			wasDead := l.dead
			if changed := l.endRound(); changed != (l.dead != wasDead) {
				t.Errorf("%q: a round reported changed = %t", rounds, changed)
			}
		}
		if l.dead != wantDead {
			t.Errorf("%q: dead = %t, want %t", rounds, l.dead, wantDead)
		}
	}
}

func TestAGeneralFaultHitsAllTargetsInOneRound(t *testing.T) {
	for _, c := range []struct {
		rounds   [2]string
		wantDead [2]bool
	}{
		{[2]string{"----", "+---"}, [2]bool{true, true}},
		{[2]string{"----", "++--"}, [2]bool{true, false}},
		{[2]string{"----+++", "-----++"}, [2]bool{false, false}},
		{[2]string{"----+++", "------+"}, [2]bool{false, true}},
		{[2]string{"-------", "++++---"}, [2]bool{true, false}},
	} {
		all := []*liveness{{}, {}}
		for round := range c.rounds[0] {
			for i, l := range all {
				l.sent, l.answered = true, c.rounds[i][round] == '+'
			}
			endRound(all)
		}
		if dead := [2]bool{all[0].dead, all[1].dead}; dead != c.wantDead {
			t.Errorf("%q: dead = %v, want %v", c.rounds, dead, c.wantDead)
		}
	}
}

func TestProberJudgesByTheKernelsAnswers(t *testing.T) {
	t.Parallel()
	here, there := netspace.New(t), netspace.New(t)
	link := func() {
		netspace.Link(t, "wire", here, there)
		here.IP(t, "address add 192.0.2.1/24 dev wire", "address add fe80::1/64 dev wire nodad")
		there.IP(t, "address add 192.0.2.2/24 dev wire", "address add fe80::2/64 dev wire nodad")
	}
	link()
	changes := make(chan struct{}, 100)
	var p *Prober
	if err := here.Do(func() (err error) { p, err = NewProber(quiet, func() { changes <- struct{}{} }); return err }); err != nil {
		t.Fatal(err)
	}
	defer p.Close()
	awaitDead := func(names string) {
		t.Helper()
		want := map[model.NodeName]bool{}
		for name := range strings.FieldsSeq(names) {
			want[model.NodeName(name)] = true
		}
		for !maps.Equal(p.Dead(), want) {
			select {
			case <-changes:
			case <-time.After(30 * time.Second):
				t.Fatalf("dead are %v, want %v", p.Dead(), want)
			}
		}
	}
	p.Set([]model.Probe{
		{Node: "four", Address: netip.MustParseAddr("192.0.2.2"), Device: "wire"},
		{Node: "six", Address: netip.MustParseAddr("fe80::2"), Device: "wire"},
		{Node: "absent", Address: netip.MustParseAddr("192.0.2.3"), Device: "wire"},
		{Node: "no-device", Address: netip.MustParseAddr("192.0.2.2"), Device: "missing"},
	}, model.MaxProbeInterval)
	awaitDead("absent")

	// A prober that is held up for several deadlines must blame no one for it.
	p.mu.Lock()
	time.Sleep(2 * missesToDie * model.MaxProbeInterval)
	p.mu.Unlock()
	for range 10 {
		if time.Sleep(model.MaxProbeInterval / 3); len(p.Dead()) != 1 {
			t.Fatalf("after a pause, dead are %v", p.Dead())
		}
	}

	there.IP(t, "address flush dev wire")
	awaitDead("absent four six")

	here.IP(t, "link delete wire")
	link()
	awaitDead("absent")

	p.Set(nil, model.MaxProbeInterval)
	awaitDead("")
}
