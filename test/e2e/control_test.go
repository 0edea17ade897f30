package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edgelb/edgelb/test/lab"
)

func TestTrafficControl(t *testing.T) {
	t.Parallel()
	runOnPaths(t, []labCase{
		{"backend weights", inEachMode(followsWeights)},
		{"port ranges", inEachMode(keepsPortNumbers)},
		{"overlapping ranges on a shared address", refusesOverlap},
		{"health checks", inModes(shunsFrozenPods, "DNAT", "Direct")},
		{"TCP health checks", shunsSilentPods},
		{"health checks follow no redirect", staysWithTheEndpoint},
		{"health checks leave no conntrack entries", leavesNoConntrackEntries},
		{"new connections per source", inModes(limitsTheRate, "DNAT", "Direct")},
		{"open connections per source", inEachMode(limitsOpenConnections)},
		{"SYN proxy", absorbsForgedSYNs},
		{"SYN proxy adds no delay", completesHandshakesAtOnce},
		{"SYN proxy and reused ports", proxiesReusedPorts},
		{"SYN proxy and resets", proxiesResets},
		{"denied sources", deniesSources},
		{"denied sources of stateless UDP", deniesUntrackedSources},
		{"a new address beside the old", inModes(overlapsAddresses, "DNAT", "Direct")},
		{"stateless UDP", tracksNothing},
		{"an external IP inside a port range", keepsItsRangeFromAnExternalIP},
		{"a pod's address in a stale endpoint", reachesAReadyPodWhoseAddressIsListedElsewhere},
		{"an EdgeService grows past its budget", refusesWhatGrowsPastItsBudget},
		{"a Service over its budget", keepsTheClusterIPOfAServiceOverBudget},
		{"a pool over its budget", announcesHostsOfAPoolOverBudget},
		{"impossible combinations", refusesCombinations},
	}, nftablesPath, iptablesPath)
	// These take paths of their own between the nodes.
	runOnPaths(t, []labCase{
		{"port ranges", inEachMode(keepsPortNumbers)},
		{"TCP health checks", shunsSilentPods},
		{"SYN proxy", absorbsForgedSYNs},
		{"stateless UDP", tracksNothing},
	}, nativePath)
}

// A mode is an EdgeService's mode, and a test's way to name its services.
type mode string

func (m mode) spec() string            { return "mode: " + string(m) }
func (m mode) name(base string) string { return base + "-" + strings.ToLower(string(m)) }

func inEachMode(run func(*testing.T, *lab.Lab, mode)) func(*testing.T, *lab.Lab) {
	return inModes(run, "DNAT", "Masquerade", "Direct")
}

// inModes runs a case in each of the modes. Where the back end lacks one, the service must say so.
func inModes(run func(*testing.T, *lab.Lab, mode), modes ...mode) func(*testing.T, *lab.Lab) {
	return func(t *testing.T, l *lab.Lab) {
		for _, m := range modes {
			t.Run(string(m), func(t *testing.T) {
				if m == "Direct" && l.Options.Dataplane == lab.IPTables {
					refusedOnIPTables(t, l, m.spec())
				} else {
					run(t, l, m)
				}
			})
		}
	}
}

func refusedOnIPTables(t *testing.T, l *lab.Lab, spec ...string) {
	t.Helper()
	l.Pods(t, "refused", lab.Placement{"worker1": 1})
	l.ApplyEdgeService(t, "refused", spec...)
	l.AwaitCondition(t, "EdgeService", "refused", "Ready", metav1.ConditionFalse, "--dataplane nftables")
	l.Router.AwaitRoute(t, l.Addresses(t, "refused").Primary())
}

func followsWeights(t *testing.T, l *lab.Lab, m mode) {
	name, next := m.name("stable"), m.name("canary")
	stable := l.Pods(t, name, lab.Placement{"worker1": 1}, lab.DualStack).Pods()[0]
	canaries := l.Pods(t, next, lab.Placement{"worker1": 1, "worker2": 1}, lab.DualStack)
	canary := canaries.Pods()
	backends := func(stableWeight, canaryWeight int) string {
		return fmt.Sprintf("backends: [{service: %s, weight: %d}, {service: %s, weight: %d}]", name, stableWeight, next, canaryWeight)
	}
	shares := func(stableShare, canaryShare float64) map[string]float64 {
		return map[string]float64{stable.Name: stableShare, canary[0].Name: canaryShare / 2, canary[1].Name: canaryShare / 2}
	}
	addrs := l.Expose(t, name, m.spec(), backends(90, 10))
	var held []*lab.Held
	for _, addr := range addrs.All() {
		to := lab.At(addr, 80)
		l.Client.Get(to, 1000).InProportion(t, shares(90, 10))
		l.Client.Ask(to, 1000).InProportion(t, shares(90, 10))
		held = append(held, l.Client.Hold(t, to, 100, lab.Talk, lab.Push, lab.Idle, lab.Datagrams))
	}

	l.ApplyEdgeService(t, name, m.spec(), backends(10, 90))
	lab.Within(t, 20*time.Second, "the shares are 10 and 90", func() error {
		return l.Client.Get(addrs.Port(80), 1000).Proportions(shares(10, 90))
	})
	l.ApplyEdgeService(t, name, m.spec(), backends(0, 90))
	lab.Within(t, 20*time.Second, "weight 0 gets no new connection", func() error {
		return l.Client.Get(addrs.Port(80), 300).Proportions(shares(0, 90))
	})
	for _, h := range held {
		h.NoneBroken(t)
		h.Close()
	}

	l.ApplyEdgeService(t, name, m.spec(), backends(10, 90))
	for _, pod := range canary {
		pod.SetState(t, lab.NotReady)
	}
	awaitOnly(t, l, addrs, stable)
}

func keepsPortNumbers(t *testing.T, l *lab.Lab, m mode) {
	const first, last = 10000, 19999
	inside, beside := []uint16{first, 14321, last}, []uint16{first - 1, last + 1}
	service := l.Pods(t, m.name("rtp"), lab.Placement{"worker1": 1, "edge2": 1}, lab.DualStack)
	for _, pod := range service.Pods() {
		pod.Listen(t, slices.Concat(inside, beside)...)
	}
	size := len(firewallOf(t, l.Host("edge1")))

	addrs := exposeService(t, l, service, m.spec(),
		fmt.Sprintf("ports: [{port: 80}, {port: %d, endPort: %d}, {protocol: UDP, port: %[1]d, endPort: %[2]d}]", first, last))

	if grown := len(firewallOf(t, l.Host("edge1"))) - size; grown > 5*(last-first) {
		t.Errorf("the rules grew by %d bytes, as if each port had its own", grown)
	}
	for _, addr := range addrs.All() {
		for _, protocol := range []lab.Protocol{lab.TCP, lab.UDP} {
			for _, port := range inside {
				replies := l.Client.Send(lab.Requests{To: lab.At(addr, port), Protocol: protocol, Count: 40})
				replies.EvenAcross(t, 2)
				if m != "Masquerade" {
					replies.AllFrom(t, l.Client.Like(addr))
				}
				if i := slices.IndexFunc(replies, func(r lab.Reply) bool { return r.Port != port }); i >= 0 {
					t.Errorf("%s to %s arrived on port %d", protocol, lab.At(addr, port), replies[i].Port)
				}
			}
			for _, port := range beside {
				l.Client.Send(lab.Requests{To: lab.At(addr, port), Protocol: protocol, Count: 8, Timeout: quietFor / 3}).NoneAnswered(t)
			}
		}
	}
}

func refusesOverlap(t *testing.T, l *lab.Lab) {
	holder := l.Pods(t, "holder", lab.Placement{"worker1": 1}).Pods()[0]
	rival := l.Pods(t, "latecomer", lab.Placement{"worker2": 1}).Pods()[0]
	holder.Listen(t, 5060)
	rival.Listen(t, 5060)
	address := l.Expose(t, "holder", "sharingKey: sip", "ports: [{protocol: UDP, port: 5000, endPort: 5100}]")

	l.ApplyEdgeService(t, "latecomer", "sharingKey: sip", "addresses: "+yamlList(address.Primary()), "ports: [{protocol: UDP, port: 5050, endPort: 5200}]")

	l.AwaitCondition(t, "EdgeService", "latecomer", "Ready", metav1.ConditionFalse, "holder")
	if err := l.Client.Ask(address.Port(5060), 40).Reached(holder); err != nil {
		t.Error(err)
	}
}

func tracksNothing(t *testing.T, l *lab.Lab) {
	spec := []string{"mode: Direct", "ports: [{protocol: UDP, port: 53, servicePort: udp}]"}
	stateless := append(spec, "connectionTracking: Disabled")
	if l.Options.Dataplane == lab.IPTables {
		refusedOnIPTables(t, l, stateless...)
		return
	}
	// No other test sends from this source, so any entry that names it is of these queries.
	querier := l.Host(lab.Stranger)
	entries := func(source netip.Addr) (count int) {
		for _, node := range l.Nodes() {
			count += strings.Count(node.Run(t, "conntrack", "-L", "-s", source.String())+node.Run(t, "conntrack", "-L", "-d", source.String()), "\n")
		}
		return count
	}
	resolver := l.Pods(t, "resolver", twoAndOne, lab.DualStack)
	addrs := l.Expose(t, "resolver", stateless...)
	awaitEachPod(t, l, addrs, lab.UDP, 53, resolver.Pods()...)

	for addr, count := range map[netip.Addr]int{addrs.V4: 50000, addrs.V6: 5000} {
		// Each query has a socket of its own, which takes an answer only from the service's address and port.
		replies := querier.Ask(lab.At(addr, 53), count)

		replies.AllFrom(t, querier.Like(addr))
		if err := replies.Reached(resolver.Pods()...); err != nil {
			t.Error(err)
		}
		replies[:900].EvenAcross(t, 3) // Beyond these, source ports repeat.
		if left := entries(querier.Like(addr)); left > 0 {
			t.Errorf("%d queries to %s left %d conntrack entries", count, addr, left)
		}
	}

	inside := l.Pods(t, "tracked", lab.Placement{"worker1": 1}, lab.DualStack).Pods()[0]
	inside.AwaitPods(t, resolver.ClusterIP().Port(80), resolver.Pods()...)
	for _, to := range []netip.AddrPort{resolver.ClusterIP().Port(80), addrs.Port(53)} {
		inside.Ask(to, 90).EvenAcross(t, 3)
	}

	t.Run("control: with tracking", func(t *testing.T) {
		tracked := l.Expose(t, "tracked", spec...)
		awaitEachPod(t, l, tracked, lab.UDP, 53, inside)
		querier.Ask(tracked.Port(53), 100).AllAnswered(t)
		if left := entries(querier.V4); left < 90 {
			t.Errorf("100 tracked queries left %d entries", left)
		}
	})
}

func refusesCombinations(t *testing.T, l *lab.Lab) {
	for reason, spec := range map[string][]string{
		"for UDP only": {"mode: Direct", "connectionTracking: Disabled", "ports: [{port: 53}]"},
		"servicePort cannot be used with endPort": {"ports: [{port: 1000, endPort: 2000, servicePort: http}]"},
		"synProxy needs mode DNAT":                {"mode: Direct", "limits: {synProxy: true}"},
	} {
		if err := l.TryApply(lab.EdgeServiceManifest("impossible", spec...)); err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("applying %q gave %v, want %q", spec, err, reason)
		}
	}
}
