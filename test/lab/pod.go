package lab

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// PodPort is where pods serve unless their Service says otherwise.
const PodPort = 8080

// A PodState is what the EndpointSlice says of a pod. The pod answers in all of them.
type PodState int

// The states of a pod.
const (
	Ready PodState = iota
	NotReady
	Terminating // and still serving
	Terminated  // terminating and no longer serving
	Unlisted    // not in the EndpointSlice
)

// A Pod is a server on a node. Its Host is a namespace of its own, from which
// it can be a client too, or the node for a pod on the host's network.
type Pod struct {
	*Host
	Name string
	Node *Host

	service *Service
	server  *server
	state   PodState
}

func (p *Pod) String() string { return p.Name }

func (s *Service) startPod(t T, node *Host) *Pod {
	t.Helper()
	pod := &Pod{Host: node, Name: s.freeName(node), Node: node, service: s}
	if !s.hostNetwork {
		hostName := pod.Name
		if s.Object.Namespace != metav1.NamespaceDefault {
			hostName += "." + s.Object.Namespace
		}
		pod.Host = s.lab.addPodHost(t, hostName, node)
	}
	pod.server = newServer(pod.Name)
	pod.own(pod.server)
	var ports []uint16
	for _, port := range s.Object.Spec.Ports {
		ports = append(ports, uint16(targetPort(port)))
	}
	slices.Sort(ports)
	pod.Listen(t, slices.Compact(ports)...)
	if slices.ContainsFunc(s.Object.Spec.Ports, func(port corev1.ServicePort) bool { return port.Protocol == corev1.ProtocolSCTP }) {
		must(t, pod.Do(func() error { return pod.server.listenSCTP(pod.Addrs, ports) }))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pods = append(s.pods, pod)
	return pod
}

// addPodHost routes a new namespace through its node, as the ptp plugin does.
func (l *Lab) addPodHost(t T, name string, node *Host) *Host {
	t.Helper()
	h := l.addHost(t, name)
	h.Addrs, h.Gateway = node.nextPodAddrs(), node.PodGateway()
	outer, inner := port{host: node, name: podDevice(h)}, port{host: h, name: "eth0"}
	l.wire(t, outer, inner)
	onNode := []string{fmt.Sprintf("link set %s mtu %d up", outer.name, podMTU)}
	inPod := []string{fmt.Sprintf("link set eth0 mtu %d up", podMTU)}
	for _, addr := range h.All() {
		gateway := h.Gateway.Like(addr)
		onNode = append(onNode, setAddress(outer.name, gateway, gateway.BitLen()),
			fmt.Sprintf("neighbour add %s lladdr %s dev %s nud permanent", addr, inner.mac(), outer.name),
			fmt.Sprintf("route add %s dev %s", addr, outer.name))
		inPod = append(inPod, setAddress("eth0", addr, addr.BitLen()),
			fmt.Sprintf("neighbour add %s lladdr %s dev eth0 nud permanent", gateway, outer.mac()),
			fmt.Sprintf("route add default via %s dev eth0 onlink", gateway))
	}
	node.IP(t, onNode...)
	h.IP(t, inPod...)
	return h
}

// podDevice names the node's end of a pod's link.
func podDevice(pod *Host) string { return fmt.Sprintf("pod%x", pod.V6.AsSlice()[14:]) }

// nextPodAddrs goes round the node's range, so that an address is reused as late as possible.
func (h *Host) nextPodAddrs() Addrs {
	const first, count = 2, 253
	for range count {
		h.mu.Lock()
		addrs := h.lab.podSubnet(nodeNumber(h.Name)).host(first + h.lastPod%count)
		h.lastPod++
		wrapped := h.lastPod > count
		h.mu.Unlock()
		if !wrapped || len(h.lab.selectHosts(func(other *Host) bool { return other.Addrs == addrs })) == 0 {
			return addrs
		}
	}
	panic(fmt.Sprintf("%s has room for %d pods only", h.Name, count))
}

func (p *Pod) stop(t T) {
	t.Helper()
	_ = p.server.Close()
	if p.Host != p.Node {
		p.Node.IP(t, "link delete "+podDevice(p.Host))
		p.remove(t)
	}
}

// Listen makes the pod serve TCP and UDP on more ports.
func (p *Pod) Listen(t T, ports ...uint16) {
	t.Helper()
	must(t, p.Do(func() error { return p.server.listen(p.Addrs, ports) }))
}

// SetMTU changes the MTU of the pod's link, as a CNI without an overlay would have it.
func (p *Pod) SetMTU(t T, mtu int) {
	t.Helper()
	p.Node.IP(t, fmt.Sprintf("link set %s mtu %d", podDevice(p.Host), mtu))
	p.IP(t, fmt.Sprintf("link set eth0 mtu %d", mtu))
}

// SetState changes what the EndpointSlice says of the pod.
func (p *Pod) SetState(t T, state PodState) {
	t.Helper()
	p.service.mu.Lock()
	p.state = state
	p.service.mu.Unlock()
	p.service.Publish(t)
}

// Freeze makes the pod hang like a stopped process: its kernel still accepts
// connections, but no request is answered. Cut silences the kernel too.
func (p *Pod) Freeze() { p.server.frozen.Store(true) }

// Thaw undoes Freeze.
func (p *Pod) Thaw() { p.server.frozen.Store(false) }

// SetHealth sets the status code of /healthz. A 3xx code redirects to "/".
func (p *Pod) SetHealth(status int) { p.server.health.Store(int64(status)) }

// Requests returns how many requests and datagrams have reached the pod, those for /healthz aside.
func (p *Pod) Requests() int { return int(p.server.requests.Load()) }

// HealthChecks returns how many requests for /healthz have reached the pod.
func (p *Pod) HealthChecks() int { return int(p.server.healthChecks.Load()) }

// Serve answers like a pod on a port of any host, until the test ends.
func (h *Host) Serve(t T, port uint16) {
	t.Helper()
	s := newServer(h.Name)
	t.Cleanup(func() { _ = s.Close() })
	must(t, h.Do(func() error { return s.listen(Addrs{V6: anyAddress}, []uint16{port}) }))
}
