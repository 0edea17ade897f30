package diagnose

import (
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/cli/cluster"
)

func TestFastPathIsReported(t *testing.T) {
	const (
		failedFinding = "Broken FastPathFailed: the fast path was asked for and is off, so the rules forward all packets: no BTF => get BTF"
		failedJSON    = `{"hook":"off","reason":"Failed","message":"no BTF; get BTF","fix":"get BTF"}`
	)
	off := func(reason v1alpha1.FastPathReason) *v1alpha1.FastPath {
		return &v1alpha1.FastPath{Hook: "off", Reason: reason, Message: "no BTF; get BTF", Fix: "get BTF"}
	}
	attached := func(hook string, percent *int32) *v1alpha1.FastPath {
		return &v1alpha1.FastPath{Hook: hook, Reason: v1alpha1.FastPathAttached, Percent: percent}
	}
	notReady := func(message string) func(*View) {
		return func(v *View) {
			v.EdgeNodes[1].Status.Conditions[0] = metav1.Condition{Type: v1alpha1.ConditionReady, Status: metav1.ConditionFalse, Reason: v1alpha1.ReasonProgrammingFailed, Message: message}
		}
	}
	for name, row := range map[string]struct {
		path                 *v1alpha1.FastPath
		edit                 func(*View)
		cell, json, findings string
		fails                bool
	}{
		"an agent that has none": {cell: "-"},
		"no traffic yet":         {path: attached("xdp", nil), cell: "xdp", json: `{"hook":"xdp","reason":"Attached"}`},
		"most packets":           {path: attached("tc", new(int32(97))), cell: "tc (97%)", json: `{"hook":"tc","reason":"Attached","percent":97}`},
		"no packet":              {path: attached("tc", new(int32(0))), cell: "tc (0%)", json: `{"hook":"tc","reason":"Attached","percent":0}`},
		"turned off": {
			path: &v1alpha1.FastPath{Hook: "off", Reason: v1alpha1.FastPathDisabled}, cell: "off (Disabled)", json: `{"hook":"off","reason":"Disabled"}`,
		},
		"unsupported": {
			path: off(v1alpha1.FastPathUnsupported), cell: "off (Unsupported)", json: `{"hook":"off","reason":"Unsupported","message":"no BTF; get BTF","fix":"get BTF"}`,
			findings: "Warning FastPathUnsupported: the fast path is off, so the rules forward all packets: no BTF => get BTF",
		},
		"unsupported, with no fix": {
			path: &v1alpha1.FastPath{Hook: "off", Reason: v1alpha1.FastPathUnsupported, Message: "IPsec"},
			cell: "off (Unsupported)", json: `{"hook":"off","reason":"Unsupported","message":"IPsec"}`,
			findings: "Warning FastPathUnsupported: the fast path is off, so the rules forward all packets: IPsec => set agent.fastPath to off, if the rules are fast enough",
		},
		"failed": {
			path: off(v1alpha1.FastPathFailed), edit: notReady("no BTF; get BTF"),
			cell: "off (Failed)", json: failedJSON, findings: failedFinding, fails: true,
		},
		"failed beside the rules": {
			path: off(v1alpha1.FastPathFailed), edit: notReady("nft failed\nno BTF; get BTF"),
			cell: "off (Failed)", json: failedJSON, findings: "Broken ProgrammingFailed: nft failed\nno BTF; get BTF => " + fixAgentLog + "\n" + failedFinding, fails: true,
		},
		"the stale report of a dead agent": {
			path: attached("tc", nil), edit: func(v *View) { v.Agents["e1"] = cluster.Agent{Stopped: "no pod"} },
			cell: "-", findings: "Broken AgentStopped: the agent is not running: no pod => " + fixAgentPod, fails: true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			v := soundView()
			if v.EdgeNodes[1].Status.FastPath = row.path; row.edit != nil {
				row.edit(v)
			}

			checkup, err := Doctor(v, nil)
			if err != nil {
				t.Fatal(err)
			}

			var findings []string
			for _, f := range checkup.Findings {
				findings = append(findings, fmt.Sprintf("%s %s: %s => %s", f.Severity, f.Reason, f.Cause, f.Fix))
			}
			if got := strings.Join(findings, "\n"); got != row.findings {
				t.Errorf("doctor found %q, want %q", got, row.findings)
			}
			for _, report := range []interface {
				WriteText(io.Writer) error
				Failed() bool
			}{checkup, Status(v, time.Now())} {
				var text strings.Builder
				if err := report.WriteText(&text); err != nil || !regexp.MustCompile(`^.*FAST-PATH\n.*\ne1 .*  `+regexp.QuoteMeta(row.cell)+"\n").MatchString(text.String()) {
					t.Errorf("the row of e1 should end with %q (%v):\n%s", row.cell, err, &text)
				}
				data, err := json.Marshal(report)
				if _, field, found := strings.Cut(string(data), `"fastPath":`); err != nil || found != (row.json != "") || !strings.HasPrefix(field, row.json) {
					t.Errorf("want the fastPath %q (%v) in %s", row.json, err, data)
				}
				if report.Failed() != row.fails {
					t.Errorf("%T fails: %t", report, report.Failed())
				}
			}
		})
	}
}
