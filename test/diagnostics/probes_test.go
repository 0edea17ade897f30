package diagnostics

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/cli/diagnose"
	"github.com/edgelb/edgelb/test/lab"
)

// block adds a rule to a host's firewall, in a table of the test's own, until the returned function is called.
func block(t *testing.T, host *lab.Host, table, hook, rule string) (lift func()) {
	t.Helper()
	host.NFT(t, fmt.Sprintf("table inet %s { chain c { type filter hook %s; %s; }; }", table, hook, rule))
	return func() { host.NFT(t, "delete table inet "+table) }
}

func (s site) testProbes(t *testing.T, mode v1alpha1.Mode) {
	name := "probed-" + strings.ToLower(string(mode))
	addresses, pods := s.exposeIn(t, mode, name, lab.Placement{"worker1": 1, "edge1": 1})
	pod, command := pods[0], "explain "+name+" --probe"
	if pod.Node.Name != "worker1" {
		pod = pods[1]
	}
	edges := 3
	if mode == v1alpha1.ModeDirect {
		edges = 2
	}
	lab.Eventually(t, "every edge reaches every pod", func() error {
		got := s.edgelb(t, "explain", name, "--probe", "-o", "json")
		toPods := 0
		for _, probe := range decode[diagnose.Explanations](t, got).Services[0].Probes {
			if probe.Outcome != "Answered" && (probe.Pod != "" || probe.Outcome != "Delivered") {
				return fmt.Errorf("probe %+v", probe)
			} else if probe.Pod != "" {
				toPods++
			}
		}
		if want := edges * len(pods) * 4; toPods != want { // two families, two protocols
			return fmt.Errorf("%d probes, want %d", toPods, want)
		}
		return got.shows(0, "they do not test the router", "depends on a client's address")
	})

	for _, fault := range []struct {
		host       *lab.Host
		hook, rule string
		finding    string
	}{
		{pod.Node, "forward priority 0", "ip daddr %s drop", "node worker1 cause: probes leave the edge, and are dropped on the node"},
		{pod.Node, "forward priority 0", "ip saddr %s drop", "node worker1 cause: the node's pods answer, and the replies do not get back"},
		{pod.Host, "input priority 0", "ip daddr %s drop", "pod, at worker1 cause: the node passes probes on to " + pod.Name},
		{pod.Host, "input priority 0", "ip daddr %s reject", pod.Name + " (" + pod.V4.String() + ":8080/TCP) refuses the connection"},
	} {
		lift := block(t, fault.host, name, fault.hook, fmt.Sprintf(fault.rule, pod.V4))
		if replies := s.Client.Send(lab.Requests{To: addresses.Port(80), Count: 24, Parallel: 24, Timeout: 300 * time.Millisecond}); replies.ByPod()[pod.Name] > 0 {
			t.Errorf("%s: the pod still answers clients", fault.rule)
		}
		s.await(t, command, 1, fault.finding)
		lift()
	}
	if mode == v1alpha1.ModeDirect {
		lift := block(t, pod.Node, name, "prerouting priority -300", fmt.Sprintf("ip daddr %s drop", addresses.V4))
		s.await(t, command, 1, "node worker1 cause: connections from an edge to "+addresses.Port(80).String()+" die on a node that has its pods")
		lift()
	} else {
		lift := block(t, s.Host("edge2"), name, "output priority 0", fmt.Sprintf("ip daddr %s drop", pod.V4))
		s.await(t, command, 1, firstBroken+"edge edge2 cause: probes cannot leave the edge")
		lift()
	}
	s.await(t, command, 0, "PROBE FROM TO POD NODE RESULT edge1 ", "answered in", "No link is broken.")
}

// A service that has worked stops answering, with no sign in any status.
func (s site) testNoReplies(t *testing.T) {
	for _, mode := range []v1alpha1.Mode{v1alpha1.ModeDNAT, v1alpha1.ModeDirect} {
		name := "mute-" + strings.ToLower(string(mode))
		addresses, pods := s.exposeIn(t, mode, name, lab.Placement{"worker2": 1})
		s.await(t, "explain "+name, 0, "No link is broken.")

		lift := block(t, pods[0].Node, name, "forward priority 0", fmt.Sprintf("ip daddr %s drop", pods[0].V4))
		if mode == v1alpha1.ModeDNAT {
			s.awaitLoss(t, addresses)
			s.await(t, "explain "+name, 1, firstBroken+"pod, at worker2 cause: packets go in and none comes out", "edgelb explain --probe")
			lift()
		} else { // no node has an entry, so clients must be trying
			stop := s.Client.KeepSending(t, lab.Requests{To: addresses.Port(80), Timeout: 100 * time.Millisecond})
			s.await(t, "explain "+name, 1, firstBroken+"pod cause: packets go in and none comes out")
			lift()
			stop()
		}
		s.Client.Get(addresses.Port(80), 1).AllAnswered(t)
		if got := s.edgelb(t, "explain", name); got.code != 0 || strings.Contains(got.stdout, "none comes out") {
			t.Errorf("once the pod answers again: %+v", got)
		}
	}
}

func (s site) testRefusedSourcesAreNoFault(t *testing.T) {
	s.Pods(t, "fenced", lab.Placement{"worker1": 1})
	s.ApplyEdgeService(t, "fenced", "sourceRanges: [192.0.2.0/30]")
	address := s.Addresses(t, "fenced")
	s.Router.AwaitRoute(t, address.V4, s.Edges()...)
	s.awaitLoss(t, address)
	if got := s.edgelb(t, "explain", "fenced"); got.code != 0 || strings.Contains(got.stdout, "none comes out") {
		t.Errorf("%+v", got)
	}
}

// No setting may make a probe of a working service fail.
func (s site) testProbesBesideSettings(t *testing.T) {
	s.Pods(t, "varied", lab.Placement{"worker1": 1, "edge1": 1})
	s.Pods(t, "untracked", lab.Placement{"worker1": 1, "edge1": 1})
	s.Pods(t, "on-host", lab.Placement{"worker2": 1, "edge2": 1}, lab.HostNetwork(9090))
	s.Pods(t, "balancer", lab.Placement{"worker1": 1}, lab.Edit(func(service *corev1.Service) {
		service.Spec.Type, service.Spec.LoadBalancerClass = corev1.ServiceTypeLoadBalancer, new(v1alpha1.DefaultLoadBalancerClass)
	}))
	const varied, direct, inDirect = "backends: [{service: varied}]", "mode: Direct", "pool: direct"
	services := map[string][]string{
		"port-range":     {varied, "ports: [{port: 7000, endPort: 7010}, {port: 7000, endPort: 7010, protocol: UDP}]"},
		"direct-range":   {varied, direct, inDirect, "ports: [{port: 7000, endPort: 7010}]"},
		"own-pods":       {varied, "announceFrom: EdgesWithPods"},
		"direct-own":     {varied, direct, inDirect, "announceFrom: EdgesWithPods"},
		"guarded":        {varied, inDirect, "limits: {synProxy: true, newConnectionsPerSourcePerSecond: 1}", "sourceRanges: [192.0.2.0/30]", "deniedSourceRanges: [10.0.0.0/16]"},
		"direct-guarded": {varied, direct, inDirect, "sourceRanges: [192.0.2.0/30]", "deniedSourceRanges: [10.0.0.0/16]"},
		"untracked":      {direct, inDirect, "connectionTracking: Disabled", "ports: [{port: 53, protocol: UDP, servicePort: 80}]"},
		"on-host":        nil,
	}
	for name, spec := range services {
		s.ApplyEdgeService(t, name, spec...)
	}
	services["balancer"] = nil
	tests := map[string]func(*testing.T){}
	for name := range services {
		tests[name] = func(t *testing.T) { s.await(t, "explain "+name+" --probe", 0, "PROBE FROM", "No link is broken.") }
	}
	sideBySide(t, "settings", tests)
}
