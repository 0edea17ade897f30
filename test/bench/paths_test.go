package bench

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/test/bench/load"
	"github.com/edgelb/edgelb/test/bench/report"
	"github.com/edgelb/edgelb/test/lab"
)

// A path leads from the outside client, through the router and an entry node, to a pod.
type path struct {
	subject report.Subject
	entry   *lab.Host
	backend backend
	// New connections go to all targets in turn; other traffic goes to the first.
	targets     []netip.AddrPort
	keepsClient bool
	// transport is set if edgelb carries the packets between two nodes.
	transport transport
}

// A transport is a value of the agent's --transport.
type transport string

const (
	native transport = "native"
	tunnel transport = "tunnel"
)

// A pathMaker hands out the names and addresses of one lab's paths.
type pathMaker struct {
	lab  *lab.Lab
	made int
}

func (m *pathMaker) newService(to backend) *service {
	m.made++
	return newService(fmt.Sprint("path-", m.made), to.Node.Name, to.endpoints, corev1.ProtocolTCP, corev1.ProtocolUDP)
}

// route sends an address to one node. A static route wins over those from BGP.
func (m *pathMaker) route(t *testing.T, address netip.Addr, entry *lab.Host) netip.AddrPort {
	m.lab.Router.IP(t, fmt.Sprintf("route add %s via %s", address, entry.V4))
	return lab.At(address, servicePort)
}

func (m *pathMaker) throughEdge(t *testing.T, subject report.Subject, mode string, over transport, edge string, to backend) path {
	s, entry := m.newService(to), m.lab.Host(edge)
	check(t, s.create(t.Context(), m.lab))
	m.lab.ApplyEdgeService(t, s.object.Name, "mode: "+mode)
	target := m.route(t, m.lab.Addresses(t, s.object.Name).V4, entry)
	return path{subject, entry, to, []netip.AddrPort{target}, mode != "Masquerade", over}
}

// throughKubeProxy keeps the client's address if the pods are on the entry node, the only case in which it can.
func (m *pathMaker) throughKubeProxy(t *testing.T, subject report.Subject, entry string, to backend, services int) path {
	p := path{subject: subject, entry: m.lab.Host(entry), backend: to, keepsClient: to.Node.Name == entry}
	for range services {
		s := m.newService(to)
		address := nth(externalRange, m.made)
		s.object.Spec.ExternalIPs = []string{address.String()}
		if p.keepsClient {
			s.object.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
		}
		check(t, s.create(t.Context(), m.lab))
		p.targets = append(p.targets, m.route(t, address, p.entry))
	}
	return p
}

func (a *arena) layPaths(t *testing.T) []path {
	m, on, bare := &pathMaker{lab: a.lab}, a.backends, a.lab.Host(bareEntry)
	plain := path{subject: report.PlainRouting, entry: bare, backend: on[bareWorker], keepsClient: true}
	for _, endpoint := range plain.backend.endpoints {
		m.route(t, endpoint, bare)
		plain.targets = append(plain.targets, lab.At(endpoint, load.Port))
	}
	// kube-proxy's iptables mode tries Services one by one, in a random order. Several give the average.
	const positions = 8
	// The tunnel's paths are together, because a change of transport restarts the worker's agent.
	return []path{
		plain,
		{report.HAProxy, bare, on[bareWorker], []netip.AddrPort{lab.At(bare.V4, servicePort)}, false, ""},
		m.throughKubeProxy(t, report.KubeProxyNFTables, kubeNFTablesEntry, on[kubeNFTablesWorker], 1),
		m.throughEdge(t, report.DirectNative, "Direct", native, nftablesEdge, on[nftablesWorker]),
		m.throughEdge(t, report.DNATNative, "DNAT", native, nftablesEdge, on[nftablesWorker]),
		m.throughKubeProxy(t, report.KubeProxyIPTables, kubeIPTablesEntry, on[kubeIPTablesWorker], positions),
		m.throughEdge(t, report.DNATIPTables, "DNAT", native, iptablesEdge, on[iptablesWorker]),
		m.throughEdge(t, report.Masquerade, "Masquerade", "", nftablesEdge, on[nftablesWorker]),
		m.throughKubeProxy(t, report.KubeProxyLocal, kubeNFTablesEntry, on[kubeNFTablesEntry], 1),
		m.throughEdge(t, report.DNATLocal, "DNAT", "", nftablesEdge, on[nftablesEdge]),
		m.throughKubeProxy(t, report.KubeProxyVXLAN, kubeNFTablesEntry, startOverlaidBackend(t, a.lab, kubeNFTablesEntry, kubeNFTablesWorker), 1),
		m.throughEdge(t, report.DirectTunnel, "Direct", tunnel, nftablesEdge, on[nftablesWorker]),
		m.throughEdge(t, report.DNATTunnel, "DNAT", tunnel, nftablesEdge, on[nftablesWorker]),
	}
}

// await waits until the path works, with the source address and the transport that it claims.
func (p path) await(t *testing.T, client *lab.Host, limit time.Duration) {
	t.Helper()
	server, err := load.Serve(p.backend, load.Cores()[0])
	check(t, err)
	defer func() { check(t, server.Close()) }()
	lab.Within(t, limit, string(p.subject)+" forwards", func() error {
		// Only a flow's first packet must cross the device. So many stand out from the nodes' probes of each other.
		const connections = 64
		before := tunnelledPackets(p.entry)
		for i := range connections {
			seen, err := load.Probe(client, p.targets[i%len(p.targets)], 200*time.Millisecond)
			if err != nil {
				return err
			}
			if (seen.Client == client.V4) != p.keepsClient {
				return fmt.Errorf("the pod sees the source %s", seen.Client)
			}
		}
		if count := tunnelledPackets(p.entry) - before; (count >= connections) != (p.transport == tunnel) {
			return fmt.Errorf("%d packets took the tunnel", count)
		}
		return nil
	})
}

// tunnelledPackets is 0 on a node without the tunnel.
func tunnelledPackets(node *lab.Host) (count int) {
	_ = node.Do(func() error {
		link, err := netlink.LinkByName(model.TunnelDevice)
		if err == nil {
			count = int(link.Attrs().Statistics.TxPackets)
		}
		return err
	})
	return count
}

func (p path) check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %v", p.subject, err)
	}
}
