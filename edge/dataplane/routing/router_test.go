package routing

import (
	"errors"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
	"github.com/edgelb/edgelb/test/isolate"
)

func TestMain(m *testing.M) { isolate.Main(m) }

const sysctls Sysctls = "/proc/sys/net"

var (
	addr        = netip.MustParseAddr
	underlay    = addr("10.0.0.1")
	podOffRange = addr("192.168.7.7")
)

func shell(t *testing.T, script string) string {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), "sh", "-ec", script).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

// state leaves out the local table, which the kernel fills in its own time.
func state(t *testing.T) []string {
	t.Helper()
	return slices.Sorted(strings.Lines(shell(t, `ip -4 rule; ip -6 rule; ip -o route show table all | grep 'table 84' | sed 's/ linkdown//g'
		ip neigh show nud permanent; bridge fdb | grep dst || true; ip -o link | grep -o 'edgelb[^:@]*\|mtu [0-9]*'
		cd /proc/sys/net; grep . ipv?/fib_multipath_hash_* ipv4/conf/*/rp_filter`)))
}

func edgeRoutes() *plan.Routes {
	hops := []plan.NextHop{{Node: "edge1", Weight: 1}, {Node: "worker1", Weight: 256}}
	return &plan.Routes{
		Tunnel: &plan.Tunnel{Address: underlay, Port: 8479, MTU: 1450, OverlayMTU: 1450, Edge: true, Native: true, Nodes: []plan.RemoteNode{
			{Name: "edge2", ID: 2, Underlay: addr("10.0.0.2"), IPv4: addr("10.0.0.2"), Native: true},
			{Name: "worker1", Underlay: addr("10.0.1.3"), IPv4: addr("10.0.1.3")},
		}},
		PodRanges: map[netip.Prefix]model.NodeName{
			netip.MustParsePrefix("10.244.1.0/24"): "edge1", netip.MustParsePrefix("fd00:1::/64"): "edge1", netip.MustParsePrefix("fd00:3::/64"): "worker1",
		},
		Pods:   map[netip.Addr]model.NodeName{podOffRange: "worker1"},
		Direct: map[netip.Addr][]plan.NextHop{addr("203.0.113.1"): hops, addr("2001:db8::1"): hops},
		Return: map[model.EdgeID]model.NodeName{2: "edge2"},
	}
}

func newRouter(t *testing.T) *Router {
	t.Helper()
	marks, _ := model.NewMarks(model.DefaultMarkMask, model.DefaultMasqueradeBit)
	r, err := New(Config{Node: "edge1", Families: sysctls.Families(), Marks: marks, HashSeed: 7, Sysctls: sysctls})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = r.Close() })
	if machine, err := r.Machine(underlay); err != nil || machine.UplinkMTU != 1500 {
		t.Fatalf("machine %+v: %v", machine, err)
	}
	return r
}

func mustSync(t *testing.T, r *Router, routes *plan.Routes) bool {
	t.Helper()
	wrote, err := r.Sync(routes)
	if err == nil {
		err = r.Prune(routes)
	}
	if err != nil {
		t.Fatal(err)
	}
	return wrote
}

func TestRouter(t *testing.T) {
	shell(t, "ip link add eth0 type veth peer name wire; ip address add 10.0.0.1/24 dev eth0; ip link set wire up; ip link set eth0 up; ip route add blackhole 192.0.2.0/24 table 84")
	defer shell(t, "ip link delete eth0; ip route flush table 84")
	untouched := state(t)
	r, routes := newRouter(t), edgeRoutes()
	mustSync(t, r, routes)
	want := state(t)

	t.Run("a restart writes nothing", func(t *testing.T) {
		if mustSync(t, newRouter(t), routes) {
			t.Error("it wrote")
		}
	})
	t.Run("damage is noticed and repaired", func(t *testing.T) {
		damages := []string{
			"ip link delete edgelb0", "ip link set edgelb1 down", "ip link set edgelb0 mtu 1300", "ip link delete edgelb-in",
			"ip rule delete table 8402", "ip -6 route flush table 8400", "ip route replace 203.0.113.1 dev eth0 table 8400",
			"ip neigh delete 10.0.1.3 dev edgelb0", "echo 1 >/proc/sys/net/ipv4/conf/edgelb0/rp_filter", "echo 1 >/proc/sys/net/ipv4/fib_multipath_hash_policy",
		}
		const seed = "/proc/sys/net/ipv4/fib_multipath_hash_seed" // since Linux 6.11
		_, err := os.Stat(seed)
		if sysctls.HasHashSeed() != (err == nil) {
			t.Errorf("HasHashSeed is %t, and looking for the seed gave %v", sysctls.HasHashSeed(), err)
		}
		if err == nil {
			damages = append(damages, "echo 9 >"+seed)
		}
		for _, damage := range damages {
			mustSync(t, r, routes)
			shell(t, damage)
			if !r.Drifted() || !mustSync(t, r, routes) {
				t.Errorf("%q was not noticed", damage)
			}
			if diff := cmp.Diff(want, state(t)); diff != "" {
				t.Fatalf("%q (-before +after the repair):\n%s", damage, diff)
			}
		}
	})
	t.Run("only a way to the pods that is gone is lost", func(t *testing.T) {
		for damage, want := range map[string]bool{
			"ip link set eth0 txqueuelen 999": false, "ip rule delete table 8402": false,
			"ip link delete edgelb0": true, "ip link set edgelb0 down": true, "ip rule delete table 8400": true,
			"ip route flush table 8400; ip -6 route flush table 8400": true,
		} {
			shell(t, damage)
			if lost, err := r.Lost(routes); lost != want || err != nil {
				t.Errorf("%q: lost: %t, error: %v", damage, lost, err)
			}
			mustSync(t, r, routes)
		}
	})
	t.Run("a former endpoint keeps its route while it has flows", func(t *testing.T) {
		delete(routes.Pods, podOffRange)
		if err := errors.Join(r.Apply(routes, []netip.Addr{podOffRange}), r.Prune(routes)); err != nil {
			t.Fatal(err)
		}
		for _, idle := range [][]netip.Addr{nil, {podOffRange}} {
			inUse, err := idle == nil, r.Collect(routes, slices.Values(idle))
			if routed := strings.Contains(shell(t, "ip route show table 8400"), podOffRange.String()); err != nil || routed != inUse {
				t.Errorf("in use %t: routed %t, error %v", inUse, routed, err)
			}
		}
	})
	t.Run("the last Direct route takes the node-wide hash settings with it", func(t *testing.T) {
		restarted, without := newRouter(t), edgeRoutes()
		without.Direct = nil
		mustSync(t, restarted, without)
		if policy, _ := sysctls.Get("ipv4/fib_multipath_hash_policy"); policy != "0" {
			t.Errorf("the policy is %s", policy)
		}
		mustSync(t, restarted, routes)
	})
	t.Run("cleanup leaves the node as it was", func(t *testing.T) {
		if err := Cleanup(sysctls); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(untouched, state(t)); diff != "" {
			t.Errorf("(-before +after):\n%s", diff)
		}
	})
}
