package diagnostics

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/edgelb/edgelb/cli/diagnose"
	"github.com/edgelb/edgelb/test/lab"
)

// site is a lab whose edges run one back end each. Pool nftables is served by edge1 alone.
type site struct{ *lab.Lab }

func TestDiagnostics(t *testing.T) {
	t.Parallel()
	s := site{lab.Start(t, lab.Options{
		Nodes:      []string{"edge1", "edge2", "worker1", "worker2", "worker3"},
		Dataplanes: map[string]string{"edge2": lab.IPTables},
	})}
	s.Apply(t, `{kind: EdgePool, metadata: {name: nftables}, spec: {addresses: [192.0.2.64/28], autoAssign: false, nodeSelector: {matchLabels: {kubernetes.io/hostname: edge1}}}}`)
	s.Pods(t, "web", lab.Placement{"worker1": 2, "worker2": 1})
	s.Expose(t, "web")

	sideBySide(t, "while all is well", map[string]func(*testing.T){
		"counters":               s.testCounters,
		"weights":                s.testWeights,
		"direct and stateless":   s.testDirect,
		"ranges and limits":      s.testRangesAndLimits,
		"load balancer":          s.testLoadBalancer,
		"rights":                 s.testRights,
		"plugin":                 s.testPlugin,
		"render as the cluster":  s.testRenderAdmitsAsTheAPIServer,
		"every metric is served": s.testNamedMetricsAreServed,
	})
	t.Run("strangers at the probes", s.testStrangersAtTheProbes)
	t.Run("nothing is found", s.testNothingIsFound)
	t.Run("the fast path is named", s.testFastPathIsNamed)
	t.Run("faults", s.testFaults)
}

func sideBySide(t *testing.T, name string, tests map[string]func(*testing.T)) {
	t.Run(name, func(t *testing.T) {
		for name, test := range tests {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t)
			})
		}
	})
}

// outcome is what a user sees of a command.
type outcome struct {
	stdout, stderr string
	code           int
}

func run(t *testing.T, command *exec.Cmd) outcome {
	t.Helper()
	var stdout, stderr strings.Builder
	command.Stdout, command.Stderr = &stdout, &stderr
	err := command.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited {
		t.Fatal(err)
	}
	return outcome{stdout.String(), stderr.String(), command.ProcessState.ExitCode()}
}

func (s site) edgelb(t *testing.T, args ...string) outcome {
	t.Helper()
	return run(t, s.Control.Command(append([]string{lab.Binary(t)}, args...)...))
}

// shows ignores how the text is aligned and wrapped.
func (o outcome) shows(code int, texts ...string) error {
	flat := strings.Join(strings.Fields(o.stdout+o.stderr), " ")
	for _, text := range texts {
		if !strings.Contains(flat, text) {
			return fmt.Errorf("no %q in:\n%s%s", text, o.stdout, o.stderr)
		}
	}
	if o.code != code {
		return fmt.Errorf("exit code %d, want %d, after:\n%s%s", o.code, code, o.stdout, o.stderr)
	}
	return nil
}

// await waits until a command exits with the code and prints all of the texts.
func (s site) await(t *testing.T, command string, code int, texts ...string) {
	t.Helper()
	var last outcome
	lab.Eventually(t, "edgelb "+command+" says so", func() error {
		last = s.edgelb(t, strings.Fields(command)...)
		return last.shows(code, texts...)
	})
	t.Logf("edgelb %s\n%s%s", command, last.stdout, last.stderr)
}

func (s site) explain(t *testing.T, subject string) *diagnose.Explanation {
	t.Helper()
	var all diagnose.Explanations
	got := s.edgelb(t, "explain", subject, "-o", "json")
	if err := json.Unmarshal([]byte(got.stdout), &all); err != nil || len(all.Services) != 1 {
		t.Fatalf("explain %s: %v: %+v", subject, err, got)
	}
	return all.Services[0]
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Error(err)
	}
}
