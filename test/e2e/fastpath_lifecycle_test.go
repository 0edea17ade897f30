package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/edgelb/edgelb/test/lab"
)

var bulkMix = lab.Mix{lab.Bulk: 4, lab.Talk: 4, lab.Push: 4, lab.Idle: 8, lab.Datagrams: 4}

// TestFastPathLifecycle has one edge, to which the router sends whether or not its agent runs.
func TestFastPathLifecycle(t *testing.T) {
	t.Parallel()
	s := startFastPathScene(t, lab.Options{Nodes: oneEdge, FastPath: lab.FastPathOff})
	edge := s.Host("edge1")
	s.steer(t, edge.Addrs)
	open := s.openEach(t, 1)
	var load lab.Load
	for _, service := range s.services() {
		load = append(load, s.Client.HoldMix(t, service.Addrs, 80, bulkMix)...)
		service.pods.Add(t, "worker2") // Now only their entries and pins keep the flows on their pods.
		awaitOnly(t, s.Lab, service.Addrs, service.pods.Pods()...)
	}
	whole := func(t *testing.T) {
		t.Helper()
		load.AwaitBulk(t, 512<<10)
		load.NoneBroken(t)
		for _, addr := range s.addresses() {
			s.Client.Get(lab.At(addr, 80), 8).AllFrom(t, s.Client.Like(addr))
		}
	}
	mode := lab.FastPathOff
	step := func(name string, change func(*testing.T)) {
		passed := t.Run(name, func(t *testing.T) {
			change(t)
			edge.AwaitAgent(t)
			edge.AwaitFastPath(t, mode)
			if mode == lab.FastPathOff {
				s.onTheRules(t, open)
				noProgramsOn(t, edge)
			} else {
				s.awaitFastPath(t, open)
				if programs := programsOn(t, edge); strings.Contains(programs, " xdp ") != (mode == lab.FastPathXDP) {
					t.Errorf("the edge has:\n%s", programs)
				}
			}
			whole(t)
		})
		if !passed {
			t.FailNow() // the next would only report the same broken connections
		}
	}
	switchTo := func(next lab.FastPath) {
		step(fmt.Sprintf("from %s to %s", mode, next), func(t *testing.T) { mode = next; edge.SwitchFastPath(t, next) })
	}

	for _, hook := range hooks {
		switchTo(hook)
		at := " at " + string(hook)
		step("the agent is killed"+at, func(t *testing.T) {
			edge.Agent.Kill(t)
			whole(t)
			lab.Eventually(t, "the program forwards alone", func() error { return s.pastTheRules(t, open) })
			edge.Agent.Start(t)
		})
		step("someone removes the program"+at, func(t *testing.T) {
			if hook == lab.FastPathXDP {
				edge.IP(t, "link set eth0 xdpdrv off")
			} else {
				edge.Run(t, "rm", "-r", edge.BPFRoot()+"/edgelb/links")
			}
		})
		step("cleanup removes it alone"+at, func(t *testing.T) {
			edge.Agent.Stop(t)
			edge.RunCleanup(t, "--only-fast-path")
			noProgramsOn(t, edge)
			s.onTheRules(t, open)
			whole(t)
			edge.Agent.Start(t)
		})
		step("cleanup runs beside the agent"+at, func(t *testing.T) { edge.RunCleanup(t, "--only-fast-path") })
		step("the pins are lost"+at, func(t *testing.T) {
			edge.Agent.Kill(t)
			edge.RemountBPF(t)
			whole(t)
			edge.Agent.Start(t)
		})
	}
	for _, next := range []lab.FastPath{lab.FastPathTC, lab.FastPathOff, lab.FastPathXDP, lab.FastPathOff} {
		switchTo(next)
	}
}

func TestFastPathCleanup(t *testing.T) {
	t.Parallel()
	l := lab.Start(t, lab.Options{Nodes: []string{"edge1", "worker1"}, SharedLink: true, AgentArgs: nativePath.options.AgentArgs, NoAgents: true})
	edge := l.Host("edge1")
	pristine := hostState(t, edge)
	l.Host("worker1").Agent.Start(t)
	l.Pods(t, "web", lab.Placement{"worker1": 1}, lab.DualStack)
	for _, hook := range hooks {
		t.Run(string(hook), func(t *testing.T) {
			edge.SwitchFastPath(t, hook)
			l.Client.Get(l.Expose(t, "web", "mode: Direct").Port(80), 8).AllAnswered(t)
			lab.Eventually(t, "there is something to remove", func() (err error) {
				programs := programsOn(t, edge)
				for _, part := range []string{"edgelb_" + string(hook), "edgelb_learn", "proto 238", edge.BPFRoot() + "/edgelb/"} {
					if !strings.Contains(programs, part) {
						err = errors.Join(err, fmt.Errorf("no %q in:\n%s", part, programs))
					}
				}
				return err
			})
			edge.Agent.Kill(t)

			for range 2 {
				edge.RunCleanup(t)
				noProgramsOn(t, edge)
				awaitHostState(t, edge, pristine)
			}
		})
	}
}
