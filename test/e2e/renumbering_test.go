package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/edgelb/edgelb/test/lab"
)

// nextAddrs are the addresses that a node moves to, on the same link.
func nextAddrs(node *lab.Host) lab.Addrs { return lab.Addrs{V4: node.V4.Next(), V6: node.V6.Next()} }

// renumber replaces a node's addresses, and then updates its Node as a kubelet would.
func renumber(t *testing.T, l *lab.Lab, node *lab.Host) {
	t.Helper()
	next := nextAddrs(node)
	link := func(h *lab.Host, device string) string {
		return h.Run(t, "cat", "/sys/class/net/"+device+"/address")[:len("00:00:00:00:00:00")]
	}
	var addresses []corev1.NodeAddress
	for _, old := range node.All() {
		bits, flags := 24, ""
		if old.Is6() {
			bits, flags = 64, "nodad"
		}
		l.Router.IP(t, fmt.Sprintf("neighbour delete %s dev %s", old, node.Name),
			fmt.Sprintf("neighbour replace %s lladdr %s dev %s nud permanent", next.Like(old), link(node, "eth0"), node.Name))
		node.IP(t, fmt.Sprintf("address delete %s dev eth0", netip.PrefixFrom(old, bits)),
			fmt.Sprintf("address add %s dev eth0 %s", netip.PrefixFrom(next.Like(old), bits), flags),
			"route replace default via "+node.Gateway.Like(old).String())
		addresses = append(addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: next.Like(old).String()})
	}
	node.Addrs, node.Uplinks[0].Addrs = next, next
	var object corev1.Node
	l.Get(t, node.Name, &object)
	object.Status.Addresses = addresses
	if err := l.Kube.Status().Update(t.Context(), &object); err != nil {
		t.Fatal(err)
	}
}

func TestANodeChangesItsAddress(t *testing.T) {
	t.Parallel()
	l := lab.Start(t, lab.Options{Nodes: []string{"edge1", "edge2", "worker1"}, NoPeers: true})
	var neighbours []lab.Neighbour
	for _, edge := range l.Edges() {
		for _, addr := range append(edge.All(), nextAddrs(edge).All()...) {
			neighbours = append(neighbours, lab.Neighbour{Address: addr})
		}
	}
	l.Router.Become(t, lab.BIRD, lab.RouterASN, neighbours...)
	for _, edge := range l.Edges() {
		for _, gateway := range edge.Gateway.All() {
			edge.Peer(t, lab.PeerName(edge, gateway), fmt.Sprintf("address: %q", gateway))
		}
	}
	services := map[netip.Addr]*lab.Service{}
	for _, m := range []mode{"DNAT", "Direct"} {
		service, addrs := exposePods(t, l, m.name("web"), lab.Placement{"worker1": 1, "edge1": 1}, m.spec())
		services[addrs.V4], services[addrs.V6] = service, service
	}

	for _, name := range []string{"worker1", "edge1"} {
		renumber(t, l, l.Host(name))
		start := time.Now()
		lab.Within(t, 8*time.Second, "every edge and pod serves after "+name+" has moved", func() error {
			for addr, service := range services {
				routed := l.Router.RoutesVia(t, addr, l.Edges()...)
				// A lost SYN is repeated after a second, so it still fails its request.
				replies := l.Client.Send(lab.Requests{To: lab.At(addr, 80), Count: 60, Parallel: 60, Timeout: time.Second})
				if err := errors.Join(routed, replies.Err(), replies.Reached(service.Pods()...)); err != nil {
					return fmt.Errorf("%s: %w", addr, err)
				}
			}
			return nil
		})
		t.Logf("%s: whole after %v", name, time.Since(start).Round(100*time.Millisecond))
	}
}
