package operator

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/test/lab"
)

// storeGrant writes a status as an earlier operator would have left it.
func (n tenant) storeGrant(name, address string, port int32) {
	n.Helper()
	var service v1alpha1.EdgeService
	n.updateStatus(n.T, n.name+"/"+name, &service, func() {
		service.Status.Addresses = []v1alpha1.AllocatedAddress{{IP: v1alpha1.IPAddress(address), Pool: n.name}}
		service.Status.Ports = []v1alpha1.GrantedPort{{Protocol: v1alpha1.ProtocolTCP, Port: port}}
	})
}

// testReserved needs edge id 2 to be that of node b.
func (c cluster) testReserved(t *testing.T) {
	c.Operator.Stop(t)
	n := c.tenant(t, "reserved", "10.0.100.10-10.0.100.20, 10.20.0.1-10.20.0.6, 10.20.1.1, 10.20.9.1, 10.96.200.1, 169.254.84.1")
	c.Apply(t, "{apiVersion: v1, kind: Node, metadata: {name: busy, annotations: {projectcalico.org/IPv4Address: 10.20.0.1/24}}, spec: {podCIDR: 10.20.1.0/24}}")
	c.Apply(t, "{kind: EdgePeer, metadata: {name: named}, spec: {address: 10.20.0.2, asn: 65000, localASN: 65010}}")
	defer c.Delete(t, "EdgePeer", "named")
	c.Apply(t, "{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {namespace: reserved, name: db}, addressType: IPv4, endpoints: [{addresses: [10.20.0.3]}]}")
	c.Apply(t, `{apiVersion: v1, kind: ConfigMap, metadata: {namespace: kube-public, name: cluster-info},
		data: {kubeconfig: '{apiVersion: v1, kind: Config, clusters: [{name: "", cluster: {server: "https://10.20.0.5:6443"}}]}'}}`)
	n.edgeService("stored", "ports: [{port: 6443, servicePort: http}]")
	n.storeGrant("stored", "10.0.100.10", 6443)
	c.Operator.Start(t)

	n.holds("stored", "10.0.100.11", "6443/TCP")
	c.awaitEvent(t, n.name, "stored", "AddressReserved")
	c.node(t, "b", true)
	c.awaitEdgeNode(t, "b", edge(2))
	c.report(t, "b", v1alpha1.EdgeNodeStatus{Sessions: []v1alpha1.Session{{Peer: "gateway", Address: "10.20.0.4", State: "Connect"}}})
	uses := map[string]string{
		"10.0.100.10":  "an address of the API server",
		"10.20.0.1":    "the CNI's address on Node busy",
		"10.20.0.2":    "the router of EdgePeer named",
		"10.20.0.3":    "an endpoint in EndpointSlice reserved/db",
		"10.20.0.4":    "the router of EdgePeer gateway",
		"10.20.0.5":    "the address by which nodes reach the API server",
		"10.20.1.1":    "in the pod range of Node busy (10.20.1.0/24)",
		"10.20.9.1":    "in the cluster's pod range",
		"10.96.200.1":  "in ServiceCIDR kubernetes",
		"169.254.84.1": "in a special-purpose range",
	}
	n.awaitUsed(int64(len(uses)) + 1) // and the address of "stored"
	c.AwaitCondition(t, "EdgePool", n.name, "Ready", yes, fmt.Sprintf("but for %d that the cluster depends on: 10.0.100.10 is an address of the API server", len(uses)))
	for address, use := range uses {
		n.edgeService("asking", "addresses: ["+address+"]")
		n.await("asking", "Allocated", no, fmt.Sprintf("AddressReserved: %s is %s", address, use))
		n.holds("asking", "", "")
	}

	n.edgeService("asking", "addresses: [10.20.1.1]")
	c.deleteNode(t, "busy")
	n.holds("asking", "10.20.1.1", webPorts)
}

func (c cluster) testReservedLater(t *testing.T) {
	n := c.tenant(t, "later", "10.21.0.1-10.21.0.9, 10.21.1.1")
	n.service("moving", "", "type: LoadBalancer, ports: [{port: 80}]")
	n.balances("moving", "10.21.0.1")
	for name, address := range map[string]string{"pinned": "10.21.0.8", "external": "10.21.0.9", "in-range": "10.21.1.1"} {
		n.edgeService(name, "addresses: ["+address+"]")
		n.holds(name, address, webPorts)
	}

	c.Apply(t, "{apiVersion: v1, kind: Node, metadata: {name: late}, spec: {podCIDR: 10.21.1.0/24}}")
	var node corev1.Node
	c.updateStatus(t, "late", &node, func() {
		node.Status.Addresses = []corev1.NodeAddress{
			{Type: corev1.NodeInternalIP, Address: "10.21.0.1"}, {Type: corev1.NodeInternalIP, Address: "10.21.0.8"}, {Type: corev1.NodeExternalIP, Address: "10.21.0.9"},
		}
	})
	n.awaitBalancer("moving", "Allocated", yes, "")
	n.balances("moving", "10.21.0.2")
	n.await("pinned", "Allocated", no, "Node late")
	n.holds("pinned", "", "")
	n.await("in-range", "Degraded", yes, "AddressReserved: the service keeps 10.21.1.1, which is in the pod range of Node late")
	n.holds("in-range", "10.21.1.1", webPorts)
	n.holds("external", "10.21.0.9", webPorts)

	c.deleteNode(t, "late")
	n.holds("pinned", "10.21.0.8", webPorts)
	awaitEqual(t, "the warning's presence", false, func() bool { return strings.Contains(fmt.Sprint(n.status("in-range")), "AddressReserved") })
}

// testFrontedAPIServer has the operator dial an address that is none of the API server's endpoints.
func (c cluster) testFrontedAPIServer(t *testing.T) {
	front := netip.MustParseAddr("10.22.0.1")
	c.Control.IP(t, fmt.Sprintf("route add %s dev lo", front))
	c.Control.NFT(t, fmt.Sprintf("table ip front { chain out { type nat hook output priority -100; ip daddr %s dnat to %s; }; }", front, c.APIAddress().Addr()))
	c.Operator.Stop(t)
	direct := c.Operator.Args
	defer func() {
		c.Operator.Args = direct
		c.Operator.Restart(t)
	}()
	kubeconfig := c.Kubeconfig(t, "edgelb-operator", "")
	fronted := c.WriteFile(t, "fronted.kubeconfig", c.Control.Run(t, "cat", kubeconfig))
	c.Control.Run(t, "kubectl", "config", "set-cluster", "lab", "--kubeconfig="+fronted,
		"--server=https://"+lab.At(front, c.APIAddress().Port()).String(), "--tls-server-name="+c.APIAddress().Addr().String())
	c.Operator.Args = append(direct[:len(direct):len(direct)], "--kubeconfig="+fronted)

	n := c.tenant(t, "fronted", "10.22.0.1-10.22.0.2")
	n.edgeService("api", "ports: [{port: 6443, servicePort: http}]")
	n.storeGrant("api", front.String(), 6443)
	c.Operator.Start(t)
	n.await("api", "Degraded", yes, "10.22.0.1 is the address by which edgelb reaches the API server, so the cluster depends on this service")
	n.holds("api", "10.22.0.1", "6443/TCP")

	n.edgeService("api", "ports: [{port: 80}]")
	n.holds("api", "10.22.0.2", "80/TCP")
	n.edgeService("again", "addresses: [10.22.0.1]", "ports: [{port: 6443, servicePort: http}]")
	n.await("again", "Allocated", no, "AddressReserved")
}
