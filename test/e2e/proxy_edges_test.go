package e2e

import (
	"errors"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edgelb/edgelb/test/lab"
)

// mixedScene has an edge and a worker on each back end. worker1's kubelet uses
// iptables-legacy, and its CNI iptables-nft.
type mixedScene struct {
	*lab.Lab
	web     *lab.Service
	address lab.Addrs
}

func TestMixedBackEnds(t *testing.T) {
	t.Parallel()
	l := lab.Start(t, lab.Options{NoAgents: true, Dataplanes: map[string]string{"edge2": lab.IPTables, "worker1": lab.IPTables}})
	l.Host("worker1").Run(t, "iptables-legacy", "-w", "-t", "mangle", "-N", "KUBE-IPTABLES-HINT")
	for _, node := range l.Nodes() {
		node.Agent.Start(t)
	}
	s := mixedScene{Lab: l, web: l.Pods(t, "web", lab.Placement{"edge2": 1, "worker1": 1, "worker2": 1}, lab.DualStack, lab.WithSCTP)}
	s.address = l.Expose(t, "web")

	t.Run("pods see the client", func(t *testing.T) { s.checkClientIsSeen(t, s.address) })
	t.Run("each node uses its kubelet's variant", s.checkVariants)
	t.Run("host-network pods and large transfers", s.checkHostNetwork)
	t.Run("an iptables edge refuses mode Direct", s.checkDirect)
	t.Run("FORWARD policy DROP in both variants", s.checkForwardDrop)
	t.Run("a node changes its back end", s.checkSwitch)
	t.Run("edges on one back end agree on a source's pod", s.checkAffinity)
	t.Run("beside kube-proxy", s.checkBesideKubeProxy)
}

func (s mixedScene) checkClientIsSeen(t *testing.T, addresses lab.Addrs) {
	t.Helper()
	for _, address := range addresses.All() {
		s.Client.AwaitPods(t, lab.At(address, 80), s.web.Pods()...)
		for _, protocol := range []lab.Protocol{lab.TCP, lab.UDP, lab.SCTP} {
			replies := s.Client.Send(lab.Requests{To: lab.At(address, 80), Protocol: protocol, Count: 90})
			replies.AllFrom(t, s.Client.Like(address))
			replies.EvenAcross(t, 3)
		}
	}
}

// backEndsOn returns where a node has edgelb's service rules.
func backEndsOn(t *testing.T, node *lab.Host) (found []string) {
	if strings.Contains(node.Run(t, "nft", "list", "tables"), "edgelb") {
		found = append(found, "nftables")
	}
	for _, variant := range []string{"iptables-nft", "iptables-legacy"} {
		saved := node.Run(t, variant+"-save") + node.Run(t, strings.Replace(variant, "ip", "ip6", 1)+"-save")
		if strings.Contains(saved, "EDGELB-PREROUTING") {
			found = append(found, variant)
		}
	}
	return found
}

func (s mixedScene) checkVariants(t *testing.T) {
	for node, want := range map[string]string{"edge1": "nftables", "edge2": "iptables-nft", "worker1": "iptables-legacy", "worker2": "nftables"} {
		if got := backEndsOn(t, s.Host(node)); !slices.Equal(got, []string{want}) {
			t.Errorf("%s has rules in %v, want %s", node, got, want)
		}
	}
}

func (s mixedScene) checkHostNetwork(t *testing.T) {
	pods := s.Pods(t, "host", lab.Placement{"edge2": 1, "worker1": 1}, lab.DualStack, lab.HostNetwork(7070)).Pods()
	for _, address := range s.Expose(t, "host").All() {
		s.Client.AwaitPods(t, lab.At(address, 80), pods...)
		s.Client.Get(lab.At(address, 80), 40).AllFrom(t, s.Client.Like(address))
		for range 8 {
			if err := s.Client.Download(lab.At(address, 80), 1<<20); err != nil {
				t.Error(err)
			}
			if err := s.Client.Upload(lab.At(address, 80), 1<<20); err != nil {
				t.Error(err)
			}
		}
	}
}

func (s mixedScene) checkDirect(t *testing.T) {
	pods := s.Pods(t, "direct", lab.Placement{"worker1": 1, "worker2": 1}, lab.DualStack).Pods()
	s.ApplyEdgeService(t, "direct", "mode: Direct")
	defer s.Delete(t, "EdgeService", "direct")
	s.AwaitCondition(t, "EdgeService", "direct", "Programmed", metav1.ConditionFalse, "--dataplane nftables")

	// The other edge serves it, through workers on either back end.
	for _, address := range s.Addresses(t, "direct").All() {
		s.Router.AwaitRoute(t, address, s.Host("edge1"))
		s.Client.AwaitPods(t, lab.At(address, 80), pods...)
		s.Client.Ask(lab.At(address, 80), 40).AllFrom(t, s.Client.Like(address))
	}
}

func (s mixedScene) checkForwardDrop(t *testing.T) {
	setPolicy := func(policy string) {
		for _, node := range s.Nodes() {
			for _, tool := range []string{"iptables-nft", "ip6tables-nft", "iptables-legacy", "ip6tables-legacy"} {
				node.Run(t, tool, "-w", "-P", "FORWARD", policy)
			}
		}
	}
	setPolicy("DROP")
	defer setPolicy("ACCEPT")
	s.checkClientIsSeen(t, s.address)
	pods := s.web.Pods()
	pods[1].Send(lab.Requests{To: pods[2].Port(lab.PodPort), Timeout: 500 * time.Millisecond}).NoneAnswered(t)
}

func (s mixedScene) restartAgent(t *testing.T, node *lab.Host, args ...string) {
	node.Agent.Args = append(node.Agent.Args, args...)
	node.Agent.Restart(t)
	node.AwaitAgent(t)
}

func (s mixedScene) checkSwitch(t *testing.T) {
	node, pod := s.Host("worker2"), s.web.Pods()[2]
	outside := s.Client.Hold(t, s.address.Port(80), 30, lab.Talk, lab.Push, lab.Idle)
	inside := pod.Hold(t, s.web.ClusterIP().Port(80), 30, lab.Talk, lab.Push, lab.Idle)
	for _, step := range [][2]string{{lab.IPTables, "iptables-nft"}, {lab.NFTables, "nftables"}} {
		s.restartAgent(t, node, "--dataplane="+step[0])
		if got := backEndsOn(t, node); !slices.Equal(got, []string{step[1]}) {
			t.Errorf("after the change to %s there are rules in %v", step[0], got)
		}
		outside.NoneBroken(t)
		inside.NoneBroken(t)
		s.checkClientIsSeen(t, s.address)
		pod.AwaitPods(t, s.web.ClusterIP().Port(80), s.web.Pods()...)
	}
}

// The router spreads one source's connections over both edges.
func (s mixedScene) checkAffinity(t *testing.T) {
	pods := s.Pods(t, "sticky", lab.Placement{"worker1": 1, "worker2": 1}, lab.DualStack).Pods()
	addresses := s.Expose(t, "sticky", "sessionAffinity: {timeoutSeconds: 600}")
	for round, change := range []struct{ edge, to, back string }{{"edge1", lab.IPTables, lab.NFTables}, {"edge2", lab.NFTables, lab.IPTables}} {
		s.restartAgent(t, s.Host(change.edge), "--dataplane="+change.to)
		for _, address := range addresses.All() {
			s.Router.AwaitRoute(t, address, s.Edges()...)
			var all lab.Replies
			for _, source := range addClientSources(t, s.Client, address, 24*round, 24) {
				replies := s.Client.Send(lab.Requests{To: lab.At(address, 80), From: source, Count: 8})
				replies.EvenAcross(t, 1)
				all = append(all, replies...)
			}
			if err := all.Reached(pods...); err != nil {
				t.Errorf("on %s: %v", change.to, err)
			}
		}
		s.restartAgent(t, s.Host(change.edge), "--dataplane="+change.back)
	}
}

// foreignRules returns a node's rules but for edgelb's, without counters.
func foreignRules(t *testing.T, node *lab.Host) []string {
	var text string
	for _, tool := range []string{"iptables-nft-save", "ip6tables-nft-save", "iptables-legacy-save", "ip6tables-legacy-save"} {
		text += node.Run(t, tool)
	}
	for _, family := range []string{"ip", "ip6"} {
		table, _ := node.Try("nft", "--stateless", "list", "table", family, "kube-proxy") // only in nftables mode
		text += table
	}
	noise := regexp.MustCompile(`^[#*]|^COMMIT|^:[A-Z]+ ACCEPT|EDGELB-`)
	return slices.DeleteFunc(strings.Split(text, "\n"), noise.MatchString)
}

func (s mixedScene) checkBesideKubeProxy(t *testing.T) {
	balanced := s.Pods(t, "balanced", lab.Placement{"worker1": 1, "worker2": 1}, withSpec(func(spec *corev1.ServiceSpec) {
		spec.Type, spec.LoadBalancerClass = corev1.ServiceTypeLoadBalancer, new("edgelb.io/edge")
	}))
	var balancedAddress lab.Addrs
	lab.Eventually(t, "the Service has an address", func() (err error) {
		s.Get(t, "balanced", balanced.Object)
		if len(balanced.Object.Status.LoadBalancer.Ingress) == 0 {
			return errors.New("it has none")
		}
		balancedAddress.V4, err = netip.ParseAddr(balanced.Object.Status.LoadBalancer.Ingress[0].IP)
		return err
	})
	clusterIPsWork := func(t *testing.T) {
		for _, pod := range s.web.Pods() {
			for _, address := range s.web.ClusterIP().All() {
				pod.AwaitPods(t, lab.At(address, 80), s.web.Pods()...)
			}
		}
	}
	allWorks := func(t *testing.T) {
		clusterIPsWork(t)
		s.checkClientIsSeen(t, s.address)
		// kube-proxy has rules for this address too, and would masquerade.
		s.Router.AwaitRoute(t, balancedAddress.V4, s.Edges()...)
		s.Client.AwaitPods(t, balancedAddress.Port(80), balanced.Pods()...)
		s.Client.Get(balancedAddress.Port(80), 60).AllFrom(t, s.Client.V4)
		for _, pod := range s.web.Pods() {
			pod.AwaitPods(t, balancedAddress.Port(80), balanced.Pods()...)
			pod.AwaitPods(t, s.address.Port(80), s.web.Pods()...)
		}
	}

	for _, node := range s.Nodes() {
		s.restartAgent(t, node, "--service-proxy=false")
	}
	for _, pod := range s.web.Pods() {
		pod.Send(lab.Requests{To: s.web.ClusterIP().Port(80), Timeout: 300 * time.Millisecond}).NoneAnswered(t)
	}
	for node, mode := range map[string]string{"edge1": lab.IPTables, "edge2": lab.IPTables, "worker1": lab.IPTables, "worker2": lab.NFTables} {
		s.Host(node).StartKubeProxy(t, mode)
	}
	t.Run("which serves the Services", allWorks)

	for _, node := range s.Nodes() {
		s.restartAgent(t, node, "--service-proxy=true")
	}
	t.Run("with both serving them", allWorks)

	t.Run("cleanup leaves its rules alone", func(t *testing.T) {
		for _, node := range s.Nodes() {
			node.Agent.Stop(t)
			before := foreignRules(t, node)
			node.RunCleanup(t)
			if diff := cmp.Diff(before, foreignRules(t, node)); diff != "" {
				t.Errorf("%s:\n%s", node, diff)
			}
			if left := backEndsOn(t, node); len(left) > 0 {
				t.Errorf("%s still has rules in %v", node, left)
			}
		}
		clusterIPsWork(t)
	})
}
