package lab

import (
	"context"
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The pod network imitates flannel: a VXLAN overlay that the router knows nothing of.
const (
	OverlayDevice = "overlay"
	overlayPort   = 8472
	podMTU        = 1430 // leaves room for VXLAN over IPv6
)

// AddNode joins one more edge or worker to the running lab and, as far as the
// lab's options ask for them, starts its agent and adds its peers.
func (l *Lab) AddNode(t T, name string) *Host {
	t.Helper()
	node := l.buildNode(t, name)
	l.registerNode(t, node)
	if !l.Options.NoChart {
		l.enrol(t, node)
	}
	return node
}

// buildNode makes a node as unfriendly as real ones get: its reverse-path
// check is strict and reads the mark, and its CNI masquerades outsiders.
func (l *Lab) buildNode(t T, name string) *Host {
	t.Helper()
	n := nodeNumber(name)
	if n == 0 {
		t.Fatalf("a node cannot be called %q: use edge1 to edge%d or worker1 to worker%d", name, maxEdges, maxWorkers)
	}
	others := l.Nodes()
	node := l.addHost(t, name)
	node.Sysctl(t, "net.ipv4.ip_forward=1", "net.ipv6.conf.all.forwarding=1",
		"net.ipv4.conf.all.rp_filter=1", "net.ipv4.conf.default.rp_filter=1", "net.ipv4.conf.all.src_valid_mark=1")
	for plane, router := range l.uplinkRouters(node.isEdge()) {
		if router == "" {
			continue
		}
		uplink := Uplink{Interface: fmt.Sprint("eth", plane), Router: router}
		uplink.Addrs, uplink.Gateway = l.uplinkAddrs(plane, n)
		l.attach(t, node, uplink)
		if plane > 0 { // Replies leave by eth0, so no strict check could pass here.
			node.Sysctl(t, "net.ipv4.conf."+uplink.Interface+".rp_filter=2")
		}
	}

	lines := []string{fmt.Sprintf("link add name %s address %s mtu %d up type vxlan id 1 dstport %d local %s dev eth0 nolearning",
		OverlayDevice, port{host: node, name: OverlayDevice}.mac(), podMTU, overlayPort, node.Primary())}
	for _, addr := range node.OverlayAddrs().All() {
		lines = append(lines, setAddress(OverlayDevice, addr, addr.BitLen()),
			// Or packets for a pod that is gone would leave by the default route.
			fmt.Sprintf("route add unreachable %s", onSubnet(addr).Masked()))
	}
	node.IP(t, lines...)
	for _, other := range others {
		node.routeToPodsOf(t, other)
		other.routeToPodsOf(t, node)
	}
	node.InstallCNIRules(t)
	return node
}

// uplinkRouters returns the router behind each of eth0, eth1 and eth2, if any.
func (l *Lab) uplinkRouters(edge bool) [3]string {
	routers := [3]string{"router"}
	if edge && l.Options.SecondUplink {
		routers[1] = "router"
	}
	if edge && l.Options.SecondRouter {
		routers[2] = "router2"
	}
	return routers
}

// OverlayAddrs returns the source of what a node masquerades toward other nodes' pods.
func (h *Host) OverlayAddrs() Addrs { return h.lab.podSubnet(nodeNumber(h.Name)).host(0) }

// PodGateway returns the source of what a node masquerades toward its own pods.
func (h *Host) PodGateway() Addrs { return h.lab.podSubnet(nodeNumber(h.Name)).host(1) }

// PodCIDRs returns the ranges of a node's pods.
func (h *Host) PodCIDRs() (cidrs []netip.Prefix) {
	for _, addr := range h.OverlayAddrs().All() {
		cidrs = append(cidrs, onSubnet(addr).Masked())
	}
	return cidrs
}

func (h *Host) routeToPodsOf(t T, other *Host) {
	t.Helper()
	mac := port{host: other, name: OverlayDevice}.mac().String()
	h.Run(t, "bridge", "fdb", "add", mac, "dev", OverlayDevice, "dst", other.Primary().String())
	var lines []string
	for _, via := range other.OverlayAddrs().All() {
		lines = append(lines, fmt.Sprintf("neighbour add %s lladdr %s dev %s nud permanent", via, mac, OverlayDevice),
			fmt.Sprintf("route add %s via %s dev %s onlink", onSubnet(via).Masked(), via, OverlayDevice))
	}
	h.IP(t, lines...)
}

// InstallCNIRules masquerades what enters or leaves the pod network, in the
// nat table's chain CNI, and puts the jump to it first. A node starts with these
// rules; call it again to overtake later ones, or after a flush.
func (h *Host) InstallCNIRules(t T) {
	t.Helper()
	for tool, pods := range map[string]netip.Prefix{"iptables": ClusterCIDRV4, "ip6tables": ClusterCIDRV6} {
		_, _ = h.Try(tool, "-w", "-t", "nat", "-D", "POSTROUTING", "-j", "CNI") // It may not be there.
		h.Feed(t, fmt.Sprintf(`*nat
:CNI - [0:0]
-I POSTROUTING -j CNI
-A CNI -s %s ! -d %[1]s -j MASQUERADE
-A CNI ! -s %[1]s -d %[1]s -j MASQUERADE
COMMIT
`, pods), tool+"-restore", "-w", "--noflush")
	}
}

// NodeObject returns the Node as a kubelet would register it.
func (h *Host) NodeObject() *corev1.Node {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: h.Name, Labels: map[string]string{corev1.LabelHostname: h.Name}}}
	if h.isEdge() {
		node.Labels["edgelb.io/edge"] = "true"
	}
	for _, cidr := range h.PodCIDRs() {
		node.Spec.PodCIDRs = append(node.Spec.PodCIDRs, cidr.String())
	}
	node.Spec.PodCIDR = node.Spec.PodCIDRs[0]
	for _, addr := range h.All() {
		node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: addr.String()})
	}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	return node
}

func (l *Lab) registerNode(t T, h *Host) {
	t.Helper()
	must(t, l.Kube.Create(context.Background(), h.NodeObject()))
}
