package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/test/lab"
)

const (
	guardedPort = 9999
	// guardFilter is classic BPF that drops IPv4 datagrams to guardedPort, and leaves all else to the next filter.
	guardFilter = "8,40 0 0 12,21 0 5 2048,48 0 0 23,21 0 3 17,40 0 0 36,21 0 1 9999,6 0 0 2,6 0 0 4294967295"
)

func TestFastPathNeighbours(t *testing.T) {
	t.Parallel()
	s := startFastPathScene(t, lab.Options{Nodes: oneEdge, FastPath: lab.FastPathOff})
	edge := s.Host("edge1")
	edge.Serve(t, guardedPort)
	t.Run("an older program at tcx", func(t *testing.T) { s.sharesTC(t, s.guardAtTCX, true) })
	t.Run("a newer program at tcx", func(t *testing.T) { s.sharesTC(t, s.guardAtTCX, false) })
	t.Run("a filter behind tcx", func(t *testing.T) { s.sharesTC(t, s.guardByFilter("priority 1"), true) })

	// With nowhere to pin a link, as with no tcx, the program is a filter too.
	edge.Agent.Args = append(edge.Agent.Args, "--bpf-root="+t.TempDir())
	for _, row := range []struct {
		name, place string
		first       bool
	}{
		{"an older filter ahead", "priority 1 protocol ip", true},
		{"a newer filter ahead", "priority 1", false},
		{"an older filter behind", "priority 49152", true},
		{"a newer filter behind", "priority 49152", false},
		{"an older filter at the same priority", "priority 84", true},
		{"a newer filter at the same priority", "priority 84", false},
	} {
		t.Run(row.name, func(t *testing.T) { s.sharesTC(t, s.guardByFilter(row.place), row.first) })
	}
	for name, flags := range map[string]int{"driver": unix.XDP_FLAGS_DRV_MODE, "generic": unix.XDP_FLAGS_SKB_MODE} {
		t.Run("an XDP program in "+name+" mode", func(t *testing.T) { s.leavesForeignXDP(t, flags) })
	}
}

func (s *fastPathScene) guardByFilter(place string) func(*testing.T) {
	return func(t *testing.T) {
		edge := s.Host("edge1")
		edge.Feed(t, fmt.Sprintf("qdisc replace dev eth0 clsact\nfilter add dev eth0 ingress %s bpf da bytecode %q\n", place, guardFilter), "tc", "-batch", "-")
		t.Cleanup(func() { edge.Run(t, "tc", "qdisc", "delete", "dev", "eth0", "clsact") })
	}
}

// guardAtTCX drops what has guardedPort where an IPv4 packet has its destination port.
func (s *fastPathScene) guardAtTCX(t *testing.T) {
	const next, drop = -1, 2
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Name: "foreign", Type: ebpf.SchedCLS, Instructions: asm.Instructions{
		asm.Mov.Reg(asm.R6, asm.R1), asm.LoadAbs(36, asm.Half), asm.JEq.Imm(asm.R0, guardedPort, "drop"),
		asm.Mov.Imm(asm.R0, next), asm.Return(), asm.Mov.Imm(asm.R0, drop).WithSymbol("drop"), asm.Return(),
	}})
	if err != nil {
		t.Fatal(err)
	}
	defer program.Close()
	if err := s.Host("edge1").Do(func() error {
		device, err := netlink.LinkByName("eth0")
		if err != nil {
			return err
		}
		attached, err := link.AttachTCX(link.TCXOptions{Interface: device.Attrs().Index, Attach: ebpf.AttachTCXIngress, Program: program})
		if err == nil {
			t.Cleanup(func() { _ = attached.Close() })
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
}

func (s *fastPathScene) sharesTC(t *testing.T, guard func(*testing.T), first bool) {
	edge := s.Host("edge1")
	s.Client.Ask(edge.Port(guardedPort), 1).AllAnswered(t) // the control
	guards := func() {
		t.Helper()
		s.Client.Send(lab.Requests{To: edge.Port(guardedPort), Protocol: lab.UDP, Timeout: quietFor}).AllTimedOut(t)
	}
	if !first {
		s.switchTo(t, lab.FastPathTC)
	}
	guard(t)
	if first {
		s.switchTo(t, lab.FastPathTC)
	}

	s.carriesFlows(t)
	guards()
	s.switchTo(t, lab.FastPathOff)
	guards()
	if programs := programsOn(t, edge); strings.Contains(programs, "edgelb_") {
		t.Errorf("the edge still has:\n%s", programs)
	}
}

func (s *fastPathScene) leavesForeignXDP(t *testing.T, flags int) {
	const xdpPass = 2
	foreign, err := ebpf.NewProgram(&ebpf.ProgramSpec{Name: "foreign", Type: ebpf.XDP, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, xdpPass), asm.Return()}})
	if err != nil {
		t.Fatal(err)
	}
	defer foreign.Close()
	edge := s.Host("edge1")
	setXDP := func(fd int) {
		t.Helper()
		if err := edge.Do(func() error {
			link, err := netlink.LinkByName("eth0")
			if err != nil {
				return err
			}
			return netlink.LinkSetXdpFdWithFlags(link, fd, flags)
		}); err != nil {
			t.Fatal(err)
		}
	}
	stays := func() {
		t.Helper()
		if link := edge.Run(t, "ip", "-details", "link", "show", "eth0"); !strings.Contains(link, "name foreign") {
			t.Fatalf("the other program is gone:\n%s", link)
		}
	}
	setXDP(foreign.FD())

	s.switchTo(t, lab.FastPathTC)
	s.carriesFlows(t)
	edge.Agent.Stop(t)
	edge.RunCleanup(t, "--only-fast-path")
	stays()

	edge.UseFastPath(t, lab.FastPathXDP)
	edge.Agent.Start(t)
	if status := edge.AwaitFastPathStatus(t, lab.FastPathOff, v1alpha1.FastPathFailed); !strings.Contains(status.Message, "eth0") || status.Fix == "" {
		t.Errorf("the status is %+v, want the device and a fix", status)
	}
	s.AwaitCondition(t, "EdgeNode", edge.Name, "Ready", metav1.ConditionFalse, "")
	stays()
	s.steer(t, edge.Addrs)
	open := s.openEach(t, 1)
	s.onTheRules(t, open)

	setXDP(-1)
	edge.AwaitFastPath(t, lab.FastPathXDP)
	s.AwaitCondition(t, "EdgeNode", edge.Name, "Ready", metav1.ConditionTrue, "")
	s.awaitFastPath(t, open)
	s.switchTo(t, lab.FastPathOff)
}
