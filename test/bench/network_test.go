package bench

import (
	"fmt"
	"net/netip"
	"os"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/edgelb/edgelb/test/lab"
)

const endpointsPerService = 5

// Addresses beyond the lab's own plan.
var (
	clusterRange = netip.MustParsePrefix("10.244.0.0/14")
	// sinkRange has the endpoints of the Services that are loaded in bulk. One pod answers on all of it.
	sinkRange     = netip.MustParsePrefix("10.246.0.0/15")
	poolRange     = netip.MustParsePrefix("198.18.0.0/18")
	externalRange = netip.MustParsePrefix("198.19.0.0/24")
	// overlaidRange has the ends of the VXLAN pod network, and the endpoints behind it.
	overlaidRange = netip.MustParsePrefix("10.245.0.0/24")
)

// nth returns the address n places after the start of an IPv4 range.
func nth(prefix netip.Prefix, n int) netip.Addr {
	b := prefix.Addr().As4()
	n += int(b[1])<<16 | int(b[2])<<8 | int(b[3])
	return netip.AddrFrom4([4]byte{b[0], byte(n >> 16), byte(n >> 8), byte(n)})
}

// startLab starts a lab whose pod network is routed over the nodes' shared link.
// The lab's usual overlay would burden the peers, which depend on the pod network.
// No agent runs yet.
func startLab(t *testing.T, options lab.Options) *lab.Lab {
	options.SharedLink, options.NoAgents, options.Pool = true, true, []string{poolRange.String()}
	options.AgentArgs = append(options.AgentArgs, "--transport=native")
	l := lab.Start(t, options)
	l.Client.Sysctl(t, "net.ipv4.ip_local_port_range=1024 65535")
	// The link is a switch, not a firewall.
	if _, err := os.Stat("/proc/sys/net/bridge"); err == nil {
		l.Router.Sysctl(t, "net.bridge.bridge-nf-call-iptables=0")
	}
	for _, node := range l.Nodes() {
		node.Sysctl(t, "net.ipv4.conf.all.send_redirects=0", "net.ipv4.conf.eth0.send_redirects=0")
		lines := []string{"link delete " + lab.OverlayDevice}
		for _, other := range l.Nodes() {
			if other != node {
				lines = append(lines, fmt.Sprintf("route add %s via %s", other.PodCIDRs()[0], other.V4))
			}
		}
		node.IP(t, lines...)
		resetRules(t, node)
	}
	return l
}

// resetRules leaves a node with the one rule that a routed pod network needs.
func resetRules(t *testing.T, node *lab.Host) {
	t.Helper()
	node.NFT(t, "flush ruleset")
	node.Run(t, "iptables", "-t", "nat", "-A", "POSTROUTING", "-s", clusterRange.String(), "!", "-d", clusterRange.String(), "-j", "MASQUERADE")
	forgetFlows(t, node)
}

func forgetFlows(t *testing.T, nodes ...*lab.Host) {
	t.Helper()
	for _, node := range nodes {
		check(t, node.Do(func() error { return netlink.ConntrackTableFlush(netlink.ConntrackTable) }))
	}
}

// A backend is one pod that answers on several addresses, and so stands for that many endpoints.
type backend struct {
	*lab.Pod
	endpoints []netip.Addr
}

func startBackend(t *testing.T, l *lab.Lab, node string) backend {
	t.Helper()
	b := backend{Pod: l.Pods(t, "pod-on-"+node, lab.Placement{node: 1}).Pods()[0]}
	b.SetMTU(t, 1500)
	b.takeEndpoints(t, b.Node.PodCIDRs()[0])
	return b
}

// takeEndpoints gives the backend the upper half of a /24.
func (b *backend) takeEndpoints(t *testing.T, subnet netip.Prefix) (upperHalf netip.Prefix) {
	t.Helper()
	upperHalf = netip.PrefixFrom(nth(subnet, 128), 25)
	b.answerOn(t, upperHalf)
	for i := range endpointsPerService {
		b.endpoints = append(b.endpoints, nth(upperHalf, 1+i))
	}
	return upperHalf
}

func (b backend) answerOn(t *testing.T, prefix netip.Prefix) {
	t.Helper()
	b.IP(t, fmt.Sprintf("route add local %s dev lo", prefix))
	b.Node.IP(t, fmt.Sprintf("route add %s via %s", prefix, b.V4))
}

// startOverlaidBackend starts a pod that another node reaches over VXLAN, as with flannel. Their other pods stay routed.
func startOverlaidBackend(t *testing.T, l *lab.Lab, from, node string) backend {
	t.Helper()
	const mtu = 1450
	ends := [2]*lab.Host{l.Host(from), l.Host(node)}
	address := func(end int) netip.Addr { return nth(overlaidRange, 1+end) }
	mac := func(end int) string { return fmt.Sprintf("06:00:00:00:00:%02x", 1+end) }
	for near, host := range ends {
		far := 1 - near
		host.IP(t, fmt.Sprintf("link add name %s address %s mtu %d up type vxlan id 1 dstport 8472 local %s dev eth0 nolearning", lab.OverlayDevice, mac(near), mtu, host.V4),
			fmt.Sprintf("address add %s/30 dev %s", address(near), lab.OverlayDevice),
			fmt.Sprintf("neighbour add %s lladdr %s dev %s nud permanent", address(far), mac(far), lab.OverlayDevice))
		host.Run(t, "bridge", "fdb", "add", mac(far), "dev", lab.OverlayDevice, "dst", ends[far].V4.String())
	}
	b := backend{Pod: l.Pods(t, "overlaid-pod-on-"+node, lab.Placement{node: 1}).Pods()[0]}
	b.SetMTU(t, mtu)
	upperHalf := b.takeEndpoints(t, overlaidRange)
	ends[0].IP(t, fmt.Sprintf("route add %s via %s", upperHalf, address(1)))
	return b
}
