package lab_test

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/edgelb/edgelb/test/lab"
)

// recorder keeps failures from the test that it wraps.
type recorder struct {
	*testing.T
	failures string
	cleanups []func()
}

func (r *recorder) Errorf(format string, args ...any) {
	r.failures += fmt.Sprintf(format, args...) + "\n"
}
func (r *recorder) Fatalf(format string, args ...any) { r.Errorf(format, args...); runtime.Goexit() }
func (r *recorder) Cleanup(f func())                  { r.cleanups = append(r.cleanups, f) }

func mustFail(t *testing.T, want string, assert func(lab.T)) {
	t.Helper()
	r, done := &recorder{T: t}, make(chan struct{})
	go func() {
		defer close(done)
		assert(r)
	}()
	<-done
	for _, cleanup := range slices.Backward(r.cleanups) {
		cleanup()
	}
	if !strings.Contains(r.failures, want) {
		t.Errorf("the failures are %q, want %q", r.failures, want)
	}
}

func TestAssertionsCanFail(t *testing.T) {
	silent, refused := lab.Reply{Err: os.ErrDeadlineExceeded}, lab.Reply{Err: syscall.ECONNREFUSED}
	lab.Replies{silent, refused}.NoneAnswered(t)

	answers := slices.Repeat(lab.Replies{{Pod: "a"}}, 10)
	for want, assert := range map[string]func(lab.T){
		"no request":          lab.Replies{}.NoneAnswered,
		"want no answer":      lab.Replies{silent, {Pod: "a"}}.NoneAnswered,
		"too many open files": lab.Replies{silent, {Err: syscall.EMFILE}}.NoneAnswered,
		"want silence":        lab.Replies{silent, refused}.AllTimedOut,
		"no pod a share":      func(t lab.T) { answers.InProportion(t, nil) },
		"too few":             func(t lab.T) { answers.InProportion(t, map[string]float64{"a": 1, "b": 1}) },
		"no bulk transfer":    func(t lab.T) { lab.Load{}.AwaitBulk(t, 1) },
		"never started":       func(t lab.T) { new(lab.Process).Wait(t) },
		"it does not":         func(t lab.T) { lab.Consistently(t, 0, "it holds", func() error { return errors.New("it does not") }) },
	} {
		t.Run(want, func(t *testing.T) { mustFail(t, want, assert) })
	}
}

func TestAReportOfTheRuntimeFailsTheTest(t *testing.T) {
	t.Parallel()
	mustFail(t, "2 panics or data races", func(t lab.T) {
		l := lab.Start(t, lab.Options{ControlPlaneOnly: true, NoChart: true})
		l.Control.Agent = l.Control.Spawn(t, "agent", "printf", `==================\nWARNING: DATA RACE\nlevel=INFO msg="no panic: yet"\npanic: nil map\n`)
		l.Control.Agent.Wait(t)
	})
}
