package bench

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/test/bench/load"
	"github.com/edgelb/edgelb/test/bench/wire"
	"github.com/edgelb/edgelb/test/lab"
)

// The rig's nodes. All have the same sysctls.
const (
	firstEdge, secondEdge = "edge1", "edge2"
	// podNode is where packets are addressed to. None reaches it.
	podNode = "worker1"
	// floorNode drops what arrives, which leaves the cost of injecting it.
	floorNode = "worker2"
	// plainNode has no rules but those that a section gives it.
	plainNode     = "worker3"
	kubeProxyNode = "worker4"
)

const uplink = "eth0"

var (
	// clientRange has an address for each injected flow.
	clientRange = netip.MustParsePrefix("100.64.0.0/10")
	rigTag      = wire.Tag([]byte("edgelb:1"))
)

// A rig is a lab in which one node is timed at a time. The router's end of the
// node's link injects packets, and drops what comes out.
type rig struct {
	*run
	lab       *lab.Lab
	transport transport
	backend   backend
	stations  map[string]*station
	clients   int
}

// A station is a node, with the router's end of its link.
type station struct {
	*lab.Host
	injector *wire.Injector
	sink     *wire.Sink
	// fromRouter leads to the node, and toWorker from its uplink to that of podNode.
	fromRouter, toWorker wire.Link
}

// startRig runs an agent on podNode and on each of the edges, with replication
// off: podNode sees none of the flows, and would report them as ended.
func startRig(t *testing.T, r *run, over transport, edges map[string]lab.FastPath, peers ...string) *rig {
	nodes := append([]string{podNode, floorNode, plainNode}, peers...)
	for name := range edges {
		nodes = append(nodes, name)
	}
	slices.Sort(nodes)
	// The operator would lose its lease among thousands of new services.
	l := startLab(t, lab.Options{Nodes: nodes, NoPeers: true, OperatorArgs: []string{"--leader-elect=false"}})
	g := &rig{run: r, lab: l, transport: over, backend: startBackend(t, l, podNode), stations: map[string]*station{}}
	for _, node := range l.Nodes() {
		node.Sysctl(t, "net.netfilter.nf_conntrack_checksum=0", // A NIC would have verified them.
			// A flow must last until the others are open.
			"net.netfilter.nf_conntrack_udp_timeout=1800", "net.netfilter.nf_conntrack_udp_timeout_stream=1800")
		g.stations[node.Name] = g.newStation(t, node)
	}
	l.Host(plainNode).NFT(t, "flush ruleset")

	agents := []*lab.Host{l.Host(podNode)}
	for name, mode := range edges {
		l.Host(name).UseFastPath(t, mode)
		agents = append(agents, l.Host(name))
	}
	for _, node := range agents {
		setFlag(node.Agent, "--transport", string(over))
		setFlag(node.Agent, "--replication", "false")
		node.Agent.Start(t)
	}
	for _, node := range agents {
		node.AwaitAgent(t)
	}
	for name, mode := range edges {
		awaitFastPath(t, l, name, mode)
	}
	return g
}

func awaitFastPath(t *testing.T, l *lab.Lab, edge string, mode lab.FastPath) {
	t.Helper()
	lab.Eventually(t, "the operator has seen "+edge, func() error { return l.Kube.Get(t.Context(), client.ObjectKey{Name: edge}, &v1alpha1.EdgeNode{}) })
	l.Host(edge).AwaitFastPath(t, mode)
}

func (g *rig) newStation(t *testing.T, node *lab.Host) *station {
	injector, err := wire.NewInjector(g.lab.Router.Host, node.Name)
	check(t, err)
	t.Cleanup(func() { check(t, injector.Close()) })
	own := macOf(t, node, uplink)
	return &station{
		Host: node, injector: injector, sink: newSink(t, g.lab.Router.Host, node.Name, rigTag),
		fromRouter: wire.Link{From: macOf(t, g.lab.Router.Host, "nodes"), To: own},
		toWorker:   wire.Link{From: own, To: macOf(t, g.backend.Node, uplink)},
	}
}

func newSink(t *testing.T, host *lab.Host, device string, tag wire.Tag) *wire.Sink {
	t.Helper()
	sink, err := wire.NewSink(host, device, tag)
	check(t, err)
	t.Cleanup(func() { check(t, sink.Close()) })
	return sink
}

func awaitDevice(t *testing.T, host *lab.Host, name string) (device netlink.Link) {
	t.Helper()
	lab.Eventually(t, fmt.Sprintf("%s has %s", host, name), func() error {
		return host.Do(func() (err error) { device, err = netlink.LinkByName(name); return err })
	})
	return device
}

func macOf(t *testing.T, host *lab.Host, device string) model.MAC {
	t.Helper()
	return model.MAC(awaitDevice(t, host, device).Attrs().HardwareAddr)
}

// newService makes a Service of the backend's endpoints, and returns its name.
func (g *rig) newService(t *testing.T, name string, externalIPs []string, protocols ...corev1.Protocol) string {
	s := newService(name, podNode, g.backend.endpoints, protocols...)
	s.object.Spec.ExternalIPs = externalIPs
	check(t, s.create(t.Context(), g.lab))
	return name
}

func (g *rig) endpoints() (all []netip.AddrPort) {
	for _, address := range g.backend.endpoints {
		all = append(all, lab.At(address, load.Port))
	}
	return all
}

func (g *rig) newClient() netip.AddrPort {
	const firstPort, ports = 10_000, 50_000
	g.clients++
	return lab.At(nth(clientRange, g.clients), uint16(firstPort+g.clients%ports))
}

func (g *rig) plainRouting() forwarder {
	s := g.stations[plainNode]
	return forwarder{station: s, targets: g.endpoints(), out: s.toWorker}
}

// kubeProxy masquerades, as it must for pods on another node.
func (g *rig) kubeProxy(t *testing.T) forwarder {
	s, address := g.stations[kubeProxyNode], nth(externalRange, 1)
	g.newService(t, "external", []string{address.String()}, corev1.ProtocolTCP, corev1.ProtocolUDP)
	s.StartKubeProxy(t, lab.NFTables).Kill(t)
	return forwarder{station: s, targets: []netip.AddrPort{lab.At(address, servicePort)}, out: s.toWorker, endpoints: g.endpoints(), masquerades: true}
}

// expose makes an EdgeService of a Service.
func (g *rig) expose(t *testing.T, name, service string, spec ...string) netip.AddrPort {
	g.lab.ApplyEdgeService(t, name, append(spec, fmt.Sprintf("backends: [{service: %s}]", service))...)
	return lab.At(g.lab.Addresses(t, name).V4, servicePort)
}

// direct is an edge as it serves targets of mode Direct.
func (g *rig) direct(t *testing.T, edge string, targets ...netip.AddrPort) forwarder {
	s := g.stations[edge]
	own, workers := model.NodeName(edge).MAC(), model.NodeName(podNode).MAC()
	out := wire.Link{From: own, To: workers}
	if g.transport == tunnel {
		device := awaitDevice(t, s.Host, model.TunnelDevice).(*netlink.Vxlan)
		out = s.toWorker
		out.Tunnel = &wire.Tunnel{From: s.V4, To: g.backend.Node.V4, FromMAC: own, ToMAC: workers, Port: uint16(device.Port), VNI: uint32(device.VxlanId)}
	}
	return forwarder{station: s, targets: targets, out: out}
}

// dnat is an edge as it serves targets of mode DNAT.
func (g *rig) dnat(t *testing.T, edge string, targets ...netip.AddrPort) forwarder {
	f := g.direct(t, edge, targets...)
	f.endpoints = g.endpoints()
	return f
}
