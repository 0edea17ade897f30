//go:build upgrade

package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgelb/edgelb/test/lab"
)

// A version is a program and its chart, with the CRDs and the RBAC.
type version struct{ name, binary, chart string }

// A rolloutStep replaces the operator or a node's agent. Then each edge that it names fails in turn.
type rolloutStep struct {
	replace string
	fail    []string
	wayBack wayBack
}

// A wayBack takes the fast path off an edge that returns to the release, which cannot remove it.
type wayBack int

const (
	offFirst     wayBack = iota + 1 // this version runs once with --fast-path=off
	cleanupLater                    // the release runs beside the program, until `cleanup --only-fast-path`
)

// Between them these meet each pairing of old and new: edge with edge, edge with worker, and operator with agent.
var (
	upgradeSteps = []rolloutStep{
		{replace: "edge1"}, {replace: "worker1", fail: []string{"edge1", "edge2"}}, {replace: "operator"},
		{replace: "edge2", fail: []string{"edge1"}}, {replace: "worker2"},
	}
	rollbackSteps = []rolloutStep{
		{replace: "operator"}, {"edge2", []string{"edge1", "edge2"}, offFirst}, {"edge1", []string{"edge2"}, cleanupLater},
		{replace: "worker1"}, {replace: "worker2"},
	}
)

func released(t *testing.T) version {
	binary := os.Getenv("EDGELB_RELEASE")
	if binary == "" {
		t.Fatal("EDGELB_RELEASE must name a released program, at the top of its source: use `make test-upgrade`")
	}
	return version{"the release", binary, filepath.Join(filepath.Dir(binary), "charts/edgelb")}
}

func TestUpgrade(t *testing.T) {
	release, current := released(t), version{"this version", lab.Binary(t), lab.Chart()}
	for _, dataplane := range []string{lab.NFTables, lab.IPTables} {
		t.Run(dataplane, func(t *testing.T) {
			t.Parallel()
			s := startUpgradeScene(t, lab.Options{Dataplane: dataplane, Binary: release.binary, Chart: release.chart})
			s.rollOut(t, current, upgradeSteps)
			// The release has to take back what this version granted, too.
			s.addLoadBalancer(t, "late", 80, nil)
			s.check(t)
			if dataplane == lab.NFTables {
				s.shrinkSticky(t)
			}
			s.rollOut(t, release, rollbackSteps)
		})
	}
}

// rollOut applies the chart first, as Helm does, so the programs of the other version run under it for a while.
func (s *upgradeScene) rollOut(t *testing.T, to version, steps []rolloutStep) {
	s.InstallChart(t, to.chart)
	for _, step := range steps {
		t.Logf("%s goes to %s", step.replace, to.name)
		process := s.Operator
		if step.replace != "operator" {
			process = s.Host(step.replace).Agent
		}
		judge := s.keepConnecting(t)
		if step.wayBack == offFirst {
			s.turnFastPathOff(t, s.Host(step.replace))
		}
		process.Stop(t)
		s.load().NoneBroken(t)
		if process == s.Operator {
			process.Args[0] = to.binary
		} else {
			s.Host(step.replace).UseBinary(t, to.binary)
		}
		process.Start(t)
		if process == s.Operator {
			s.awaitOperator(t)
		} else {
			s.Host(step.replace).AwaitAgent(t)
		}
		s.awaitRoutes(t, s.Edges()...)
		if step.wayBack == cleanupLater {
			s.removeForgottenFastPath(t, s.Host(step.replace))
		}
		if step.wayBack != 0 {
			noProgramsOn(t, s.Host(step.replace))
		}
		judge()
		s.check(t)
		for _, edge := range step.fail {
			t.Logf("%s fails", edge)
			s.failEdge(t, s.Host(edge))
			s.check(t)
		}
	}
}

func (s *upgradeScene) hasFastPath(t *testing.T, edge *lab.Host) {
	t.Helper()
	if !strings.Contains(programsOn(t, edge), "edgelb_") && s.Options.FastPath != lab.FastPathOff {
		t.Errorf("%s has no program to remove", edge)
	}
}

// turnFastPathOff cannot go by status.fastPath, which the release's CRD prunes.
func (s *upgradeScene) turnFastPathOff(t *testing.T, edge *lab.Host) {
	s.hasFastPath(t, edge)
	edge.UseFastPath(t, lab.FastPathOff)
	edge.Agent.Restart(t)
	edge.AwaitAgent(t)
	lab.Eventually(t, edge.Name+" has removed its programs", func() error {
		if left := programsOn(t, edge); left != "" {
			return errors.New(left)
		}
		return nil
	})
}

func (s *upgradeScene) removeForgottenFastPath(t *testing.T, edge *lab.Host) {
	s.hasFastPath(t, edge)
	s.check(t)
	edge.RunCleanup(t, "--only-fast-path")
}
