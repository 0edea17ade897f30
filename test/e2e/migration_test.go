package e2e

import (
	"fmt"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/edgelb/edgelb/test/lab"
)

// oldSpeaker is BIRD in the place of a MetalLB speaker: it announces host routes, and forwards nothing.
const oldSpeaker = `log stderr all;
router id %s;
protocol device {}
protocol static { ipv4; %s }
protocol bgp { local as %d; neighbor %s as %d; connect delay time 1; ipv4 { import none; export all; }; }
`

// TestMovingFromMetalLB follows docs/metallb.md.
func TestMovingFromMetalLB(t *testing.T) {
	t.Parallel()
	flags := []string{"--serve-classless"}
	l := lab.Start(t, lab.Options{
		Nodes: []string{"edge1", "edge2", "worker1"}, NoOperator: true, NoAgents: true, NoPeers: true,
		OperatorArgs: flags, AgentArgs: append(flags, "--service-proxy=false"),
	})
	kubectl := func(args ...string) string { return l.Control.Run(t, append([]string{"kubectl"}, args...)...) }

	// What MetalLB's controller left when it was stopped.
	shared, pinned, plain := netip.MustParseAddr("203.0.113.40"), netip.MustParseAddr("203.0.113.50"), netip.MustParseAddr("203.0.113.60")
	services := map[string]struct {
		to         netip.AddrPort
		annotation string
	}{
		"web":    {lab.At(shared, 80), "metallb.universe.tf/allow-shared-ip=front"},
		"mail":   {lab.At(shared, 25), "metallb.io/allow-shared-ip=front"},
		"pinned": {lab.At(pinned, 80), "metallb.io/loadBalancerIPs=" + pinned.String()},
		"plain":  {lab.At(plain, 80), "metallb.io/address-pool=public"},
	}
	for name, service := range services {
		object := l.Pods(t, name, lab.Placement{"worker1": 1}, lab.Edit(func(s *corev1.Service) {
			key, value, _ := strings.Cut(service.annotation, "=")
			s.Annotations, s.Spec.Type = map[string]string{key: value}, corev1.ServiceTypeLoadBalancer
			s.Spec.Ports = s.Spec.Ports[:1]
			s.Spec.Ports[0].Port = int32(service.to.Port())
		})).Object
		object.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: service.to.Addr().String()}}
		if err := l.Kube.Status().Update(t.Context(), object); err != nil {
			t.Fatal(err)
		}
	}
	addresses := []netip.Addr{shared, pinned, plain}
	speakers := map[*lab.Host]*lab.Router{}
	kubectl("label", "nodes", "--all", "edgelb.io/edge-")
	for _, edge := range l.Edges() {
		edge.StartKubeProxy(t, lab.NFTables)
		routes := fmt.Sprintf("route %s/32 blackhole; route %s/32 blackhole; route %s/32 blackhole;", shared, pinned, plain)
		speakers[edge] = edge.StartRouter(t, lab.BIRD, fmt.Sprintf(oldSpeaker, edge.V4, routes, lab.EdgeASN, edge.Gateway.V4, lab.RouterASN))
	}
	deletions := map[netip.Addr]*atomic.Int64{}
	settle := func() {
		t.Helper()
		for _, address := range addresses {
			l.Router.AwaitRoute(t, address, l.Edges()...)
		}
		for name, service := range services {
			l.Client.Get(service.to, 40).AllAnswered(t)
			var object corev1.Service
			l.Get(t, name, &object)
			if ingress := object.Status.LoadBalancer.Ingress; len(ingress) != 1 || ingress[0].IP != service.to.Addr().String() {
				t.Fatalf("%s went from %s to %+v", name, service.to.Addr(), ingress)
			}
		}
	}
	settle()
	for _, address := range addresses {
		deletions[address] = l.Router.CountDeletions(t, address)
	}

	// edgelb adopts the addresses, while no node is an edge yet.
	l.Apply(t, fmt.Sprintf("{kind: EdgePeer, metadata: {name: rack}, spec: {defaultGateway: {}, asn: %d, localASN: %d}}", lab.RouterASN, lab.EdgeASN))
	l.Operator.Start(t)
	for _, node := range l.Nodes() {
		node.Agent.Start(t)
	}
	for name := range services {
		kubectl("wait", "service/"+name, "--for=condition=edgelb.io/Accepted", "--timeout="+lab.Patience.String())
	}
	for _, node := range l.Nodes() {
		node.AwaitAgent(t)
	}
	settle()

	for _, edge := range l.Edges() {
		kubectl("label", "node", edge.Name, "edgelb.io/edge=true")
		speakers[edge].Stop(t) // as its DaemonSet would, because of the label
		kubectl("wait", "edgenode/"+edge.Name, "--for=jsonpath={.status.sessions[0].state}=Established", "--timeout="+lab.Patience.String())
		settle()
	}

	for _, service := range services {
		l.Client.Get(service.to, 40).AllFrom(t, l.Client.V4)
	}
	for address, count := range deletions {
		if count.Load() != 0 {
			t.Errorf("%s left the router's table %d times", address, count.Load())
		}
	}
}
