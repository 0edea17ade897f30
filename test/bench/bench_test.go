package bench

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"regexp"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/edgelb/edgelb/test/bench/report"
)

var (
	scaleFlag  = flag.String("scale", "smoke", "smoke, quick or full")
	outFlag    = flag.String("out", "", "directory for the samples, the tables and the plot; default: a temporary one")
	onlyFlag   = flag.String("only", "", "measure only the proxies and paths whose names match this regular expression")
	budgetFlag = flag.Int("budget", 0, "percentage of the budgets that the largest objects take; default: the scale's")
	sampleFlag = flag.Duration("sample", 0, "length of one forwarding sample, for profiling; default: the scale's")
)

// A scale says how much is measured.
type scale struct {
	// sizes are the numbers of Services to program. The targets are judged at mainSize.
	sizes    []int
	mainSize int
	// repeats is for programming, and rounds for forwarding, which is cheap and noisier.
	repeats, rounds int
	// changes and handshakes are per repeat.
	changes, handshakes         int
	wideEndpoints, edgeServices int
	sample, churn, idle         time.Duration
	// budgetPercent is how much of the budgets the largest objects take.
	budgetPercent int
	// flows are injected into one node, in so many turns a round.
	flows, turns int
	crowd        crowd
	// calm is the longest wait for an idle machine before a sample.
	calm time.Duration
}

var scales = map[string]scale{
	"smoke": {
		sizes: []int{50}, mainSize: 50, repeats: 1, rounds: 1, changes: 1, handshakes: 20, wideEndpoints: 200, edgeServices: 10,
		sample: 10 * time.Millisecond, churn: 200 * time.Millisecond, idle: 100 * time.Millisecond, budgetPercent: 11, // enough to be written in slices
		flows: 100, turns: 3, crowd: crowd{services: 10, dnatFlows: 2000, directFlows: 2000},
	},
	"quick": {
		sizes: []int{200, 1000}, mainSize: 1000, repeats: 3, rounds: 3, changes: 3, handshakes: 1000, wideEndpoints: 500, edgeServices: 100,
		sample: 150 * time.Millisecond, churn: 5 * time.Second, idle: 3 * time.Second, calm: time.Second, budgetPercent: 10,
		flows: 1000, turns: 9, crowd: crowd{services: 1000, dnatFlows: 50_000, directFlows: 100_000, sustained: 30 * time.Second},
	},
	"full": {
		sizes: []int{1000, 5000, 10000}, mainSize: 5000, repeats: 3, rounds: 7, changes: 7, handshakes: 5000, wideEndpoints: 5000, edgeServices: 1000,
		sample: 300 * time.Millisecond, churn: time.Minute, idle: 15 * time.Second, calm: 5 * time.Second, budgetPercent: 100,
		// The whole machine's nf_conntrack_max, often 262,144, bounds the DNAT flows.
		flows: 1000, turns: 15, crowd: crowd{services: 10_000, dnatFlows: 200_000, directFlows: 1_000_000, sustained: 2 * time.Minute},
	},
}

// A run is one invocation's settings and results.
type run struct {
	scale
	only    *regexp.Regexp
	results *report.Results
}

// TestBenchmarks fails when a measurement cannot be made. A missed target is only reported.
//
// Services are only ever added, so that each is loaded once. A section loads
// what it needs, so -run can choose any of them.
func TestBenchmarks(t *testing.T) {
	r := newRun(t)
	t.Run("alone", func(t *testing.T) {
		t.Run("tunnel", func(t *testing.T) { measureAlone(t, r, tunnel) })
		t.Run("native", func(t *testing.T) { measureAlone(t, r, native) })
		t.Run("denied", func(t *testing.T) { measureDropping(t, r) })
	})
	t.Run("crowd", func(t *testing.T) { measureCrowd(t, r) })
	t.Run("edges", func(t *testing.T) {
		e := startEdgePair(t, r)
		t.Run("replication", e.measureReplication)
		t.Run("announcing", e.measureAnnouncing)
	})
	t.Run("budgets", func(t *testing.T) { measureBudgets(t, r) })
	t.Run("denials", func(t *testing.T) { measureDenials(t, r) })
	t.Run("peers", func(t *testing.T) {
		a := startArena(t, r)
		section := func(name string, size int, measure func(*testing.T)) {
			t.Run(fmt.Sprintf("%s-%d", name, size), func(t *testing.T) {
				a.services.growTo(t, size)
				measure(t)
			})
		}
		section("forwarding", 0, a.measureForwarding)
		t.Run("wide", a.measureWideService)
		for _, size := range r.sizes {
			section("programming", size, a.measureProgramming)
			if size == r.mainSize {
				section("forwarding", size, a.measureForwarding)
				section("idle", size, a.measureIdle)
				section("churn", size, a.measureChurn)
			}
		}
	})
	check(t, r.results.Save())
}

func newRun(t *testing.T) *run {
	chosen, known := scales[*scaleFlag]
	if !known {
		t.Fatalf("-scale is %q; use smoke, quick or full", *scaleFlag)
	}
	chosen.sample, chosen.budgetPercent = cmp.Or(*sampleFlag, chosen.sample), cmp.Or(*budgetFlag, chosen.budgetPercent)
	only, err := regexp.Compile(*onlyFlag)
	check(t, err)
	results, err := report.Open(cmp.Or(*outFlag, t.TempDir()))
	check(t, err)
	results.Machine, results.MainSize = describeMachine(t), chosen.mainSize

	// With processors to spare, the runtime leaves alone the threads that wait in system calls.
	before := runtime.GOMAXPROCS(4 * runtime.NumCPU())
	t.Cleanup(func() { runtime.GOMAXPROCS(before) })
	return &run{scale: chosen, only: only, results: results}
}

func (r *run) wants(subject report.Subject) bool { return r.only.MatchString(string(subject)) }

type samples map[report.Metric]float64

// record saves at once, so that an interrupted run keeps what it has measured.
func (r *run) record(t *testing.T, subject report.Subject, size int, taken samples) {
	t.Helper()
	line := string(subject)
	for _, metric := range slices.Sorted(maps.Keys(taken)) {
		r.results.Add(report.Key{Metric: metric, Subject: subject, Size: size}, taken[metric])
		line += fmt.Sprintf(" | %s: %.2f", metric, taken[metric])
	}
	t.Log(line)
	check(t, r.results.Save())
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
func microseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
