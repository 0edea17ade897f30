//go:build kernel

package kernel

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/test/lab"
)

// confined returns a command that runs as root with only these capabilities, as in a container.
func confined(capabilities string, argv ...string) []string {
	return slices.Concat([]string{"setpriv", "--no-new-privs", "--bounding-set=-all," + capabilities}, argv)
}

// The capabilities of the chart's two containers.
const (
	agentRights  = "+net_admin,+net_raw,+bpf"
	loaderRights = "+net_admin,+bpf,+perfmon,+sys_admin"
)

const loaded = "the fast path is loaded"

func loader(t *testing.T, root string) []string {
	return confined(loaderRights, lab.Binary(t), "load-fast-path", "--bpf-root="+root)
}

// TestLoadOnAFreshNode comes before any lab: with no kube-proxy, nothing has asked for conntrack when the init container runs.
func TestLoadOnAFreshNode(t *testing.T) {
	if _, err := os.Stat("/sys/module/nf_conntrack"); err == nil {
		t.Fatal("conntrack is in the kernel already")
	}
	root := t.TempDir()
	if err := unix.Mount("bpf", root, "bpf", 0, ""); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Unmount(root, 0) }()

	argv := loader(t, root)
	if out, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil || !strings.Contains(string(out), loaded) {
		t.Errorf("%v: %s", err, out)
	}
}

// startConfined starts the agents with the chart's capabilities, which are too few to load the programs.
func (s scene) startConfined(t *testing.T) {
	for _, node := range s.Nodes() {
		node.Agent.Args = confined(agentRights, node.Agent.Args...)
	}
	restart(t, s.Nodes())
}

func (s scene) asksForTheLoader(t *testing.T) {
	for _, edge := range s.Edges() {
		if status := edge.AwaitFastPathStatus(t, lab.FastPathOff, v1alpha1.FastPathUnsupported); !strings.Contains(status.Fix, "load-fast-path") {
			t.Errorf("%s says %+v", edge, status)
		}
	}
}

func (s scene) loadFastPath(t *testing.T) {
	for _, edge := range s.Edges() {
		if out := edge.Run(t, loader(t, edge.BPFRoot())...); !strings.Contains(out, loaded) {
			t.Fatalf("on %s %s", edge, out)
		}
	}
	restart(t, s.Edges())
	for _, edge := range s.Edges() {
		edge.AwaitFastPath(t, lab.FastPathAuto)
	}
}

func (s scene) takesTheFastPath(t *testing.T, modes ...mode) {
	for _, m := range modes {
		t.Run(m.name, func(t *testing.T) {
			_, addrs := s.exposeAs(t, m, lab.Placement{"worker1": 1, "worker2": 1})
			for _, addr := range addrs.All() {
				s.takesDatagrams(t, m, lab.At(addr, 80))
			}
			for _, addr := range addrs.All() {
				s.takesTransfers(t, addr)
			}
		})
	}
}

// takesDatagrams can count exactly, since each datagram is one packet.
func (s scene) takesDatagrams(t *testing.T, m mode, to netip.AddrPort) {
	const exchanges = 20
	want := 2 * exchanges
	if m == direct {
		want = exchanges
	}
	conn := s.Client.Dial(t, "udp", to)
	lab.Eventually(t, fmt.Sprintf("the program forwards a flow to %s", to), func() error {
		before := lab.FastPathCountsOf(t, s.Edges()...)
		for range exchanges {
			lab.Replies{lab.Exchange(conn, lab.Patience)}.AllFrom(t, s.Client.Like(to.Addr()))
		}
		if got := lab.FastPathCountsOf(t, s.Edges()...).Since(before); got.Forwarded != want || got.Passed != 0 {
			return fmt.Errorf("it counts %+v, want %d forwarded and none passed", got, want)
		}
		return nil
	})
}

// takesTransfers holds its connections, since conntrack keeps a young one on the rules.
func (s scene) takesTransfers(t *testing.T, addr netip.Addr) {
	load := lab.Load{s.Client.Hold(t, lab.At(addr, 80), 2, lab.Bulk)}
	defer load.Close()
	lab.Eventually(t, fmt.Sprintf("the program forwards transfers with %s", addr), func() error {
		before := lab.FastPathCountsOf(t, s.Edges()...)
		load.AwaitBulk(t, 256<<10)
		if got := lab.FastPathCountsOf(t, s.Edges()...).Since(before); got.Forwarded <= 10*got.Passed {
			return fmt.Errorf("it counts %+v", got)
		}
		return nil
	})
	load.NoneBroken(t)
}

// hasNoCaveat waits until the Direct service is not Degraded: the program's hash needs no seed from the kernel.
func (s scene) hasNoCaveat(t *testing.T) {
	t.Helper()
	lab.Eventually(t, "mode Direct is not degraded", func() error {
		if degraded, err := s.Condition("EdgeService", direct.name, "Degraded"); err == nil && degraded.Status == metav1.ConditionTrue {
			return fmt.Errorf("it is: %s", degraded.Message)
		}
		return nil
	})
}
