package e2e

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/test/lab"
)

// volatile matches what differs between two equal set-ups of a node.
var volatile = regexp.MustCompile(`packets \d+ bytes \d+|\[\d+:\d+\]|^\d+: |^# .*|@if\d+`)

// hostState lists a node's rules, devices, routes and settings, a line each, sorted.
func hostState(t *testing.T, node *lab.Host) (lines []string) {
	t.Helper()
	const script = `nft --terse list ruleset; iptables-save; ip6tables-save
ip -brief link; ip -brief address; ip neighbour show nud permanent; bridge fdb | grep dst
for family in -4 -6; do ip $family rule; ip $family route show table all; done
grep -r . /proc/sys/net/ipv4/conf/*/rp_filter /proc/sys/net/ipv[46]/fib_multipath_hash_*`
	for line := range strings.Lines(node.Run(t, "sh", "-c", script)) {
		if line = strings.TrimSpace(volatile.ReplaceAllString(line, "")); line != "" {
			lines = append(lines, line)
		}
	}
	slices.Sort(lines)
	return lines
}

// makeBuiltinChains does what iptables does on a table's first use. The chains are not edgelb's, so its cleanup leaves them.
func makeBuiltinChains(t *testing.T, node *lab.Host) {
	t.Helper()
	node.Run(t, "sh", "-ec", `for program in iptables ip6tables; do
  for table in raw mangle nat filter; do
    $program -t $table -S | grep '^-P' | xargs -L 1 $program -t $table
  done
done`)
}

func awaitHostState(t *testing.T, node *lab.Host, want []string) {
	t.Helper()
	lab.Eventually(t, node.Name+" is repaired", func() error {
		if diff := cmp.Diff(want, hostState(t, node)); diff != "" {
			return errors.New(diff)
		}
		return nil
	})
}

// watchHost records the kernel's notices of changed rules, devices and routes, until changes is called.
func watchHost(t *testing.T, node *lab.Host) (changes func() []string) {
	t.Helper()
	monitors := []*lab.Process{
		node.Spawn(t, "nft-monitor-"+fmt.Sprint(node.Agent.PID()), "nft", "monitor"),
		node.Spawn(t, "ip-monitor-"+fmt.Sprint(node.Agent.PID()), "ip", "-oneline", "monitor", "link", "address", "route", "rule"),
	}
	// A change of the test's own shows that the monitors are listening, and later that they have caught up.
	signal := func(table int) {
		lab.Eventually(t, "the monitors report", func() error {
			name := fmt.Sprint("inet sentinel", table)
			node.NFT(t, "add table "+name+"; delete table "+name)
			node.IP(t, fmt.Sprint("rule add iif sentinel lookup ", table), fmt.Sprint("rule delete iif sentinel lookup ", table))
			for _, monitor := range monitors {
				if !strings.Contains(monitor.Log(), fmt.Sprint(table)) {
					return errors.New("not yet")
				}
			}
			return nil
		})
	}
	signal(777001)
	return func() (changed []string) {
		signal(777002)
		for _, monitor := range monitors {
			monitor.Kill(t)
			for line := range strings.Lines(monitor.Log()) {
				if strings.HasPrefix(line, "Error: Peer netns reference is invalid") {
					continue // ip lists the machine's namespaces as it starts, and another lab may be making one
				}
				if !strings.Contains(line, "sentinel") && !strings.Contains(line, "_pins") && !strings.HasPrefix(line, "#") {
					changed = append(changed, line)
				}
			}
		}
		return changed
	}
}

// removeRoutes does what a network manager does to rules and routes that it does not know.
func removeRoutes(t *testing.T, node *lab.Host) {
	t.Helper()
	node.Run(t, "sh", "-c", `for family in -4 -6; do
  for table in $(ip $family rule | grep -o 'lookup 84[0-9][0-9]' | cut -d' ' -f2); do
    ip $family rule delete lookup $table; ip $family route flush table $table
  done
done 2>/dev/null; true`)
}

func (s *failoverScene) removedRoutes(t *testing.T) {
	edge, worker := s.Host("edge3"), s.Host("worker1")
	edgeState, workerState := hostState(t, edge), hostState(t, worker)
	// With a strict reverse-path check the worker answers no probe, so until the repair it may count as dead.
	s.load.ForgetDatagrams(s.podsOn(worker)...)
	removeRoutes(t, edge)
	removeRoutes(t, worker)
	worker.Sysctl(t, "net.ipv4.conf."+model.TunnelDevice+".rp_filter=1")
	awaitHostState(t, edge, edgeState)
	awaitHostState(t, worker, workerState)
	s.whole(t)

	edge.IP(t, "link delete "+model.TunnelDevice)
	awaitHostState(t, edge, edgeState)
	s.awaitRoutes(t, s.Edges()...)
	s.whole(t)
}

// flushedRuleset holds no connection: with no rules at all, a node mishandles their packets.
func (s *failoverScene) flushedRuleset(t *testing.T) {
	for _, node := range []*lab.Host{s.Host("edge1"), s.Host("worker1")} {
		ours := func() []string {
			return slices.DeleteFunc(hostState(t, node), func(line string) bool { return !strings.Contains(strings.ToLower(line), "edgelb") })
		}
		before := ours()
		node.NFT(t, "flush ruleset")
		node.InstallCNIRules(t)
		lab.Eventually(t, node.Name+" has its rules back, once", func() error {
			if diff := cmp.Diff(before, ours()); diff != "" {
				return errors.New(diff)
			}
			return nil
		})
	}
	s.awaitRoutes(t, s.Edges()...)
	s.awaitPods(t)
	awaitClientAddress(t, s.Lab, s.services[0].Addrs) // the CNI's rule may have come after the repair, and needs another
	s.servesNew(t)
}
