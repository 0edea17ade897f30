package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/edgelb/edgelb/test/lab"
)

// serviceProxy is a program that serves Services.
type serviceProxy struct {
	kubeProxy bool
	mode      string
	legacy    bool
}

var serviceProxies = []serviceProxy{
	{mode: lab.NFTables},
	{mode: lab.IPTables},
	{mode: lab.IPTables, legacy: true},
	{mode: lab.IPTables, kubeProxy: true},
	{mode: lab.NFTables, kubeProxy: true},
}

func (p serviceProxy) String() string {
	switch {
	case p.kubeProxy:
		return "kube-proxy " + p.mode
	case p.legacy:
		return "edgelb iptables-legacy"
	}
	return "edgelb " + p.mode
}

// proxyFlags is a set of flags that edgelb and kube-proxy both have.
type proxyFlags int

const (
	byClusterCIDR proxyFlags = iota
	byPodCIDR
	masqueradeAll // with NodePorts on the pods' gateway only
)

func (f proxyFlags) String() string {
	return [...]string{"cluster CIDR", "pod CIDR", "masquerade-all and nodeport-addresses"}[f]
}

func (f proxyFlags) args(p serviceProxy, node *lab.Host) []string {
	clusterCIDR := fmt.Sprintf("--cluster-cidr=%s,%s", lab.ClusterCIDRV4, lab.ClusterCIDRV6)
	switch {
	case f == masqueradeAll:
		gateway := node.PodGateway()
		return []string{clusterCIDR, "--masquerade-all", fmt.Sprintf("--nodeport-addresses=%s/32,%s/128", gateway.V4, gateway.V6)}
	case f == byClusterCIDR:
		return []string{clusterCIDR}
	case p.kubeProxy:
		return []string{"--detect-local-mode=NodeCIDR"}
	}
	return nil
}

// proxyScene is a cluster without edges or an operator, in which one node runs a proxy.
type proxyScene struct {
	*lab.Lab
	node        *lab.Host
	pod, farPod *lab.Pod
	services    map[string]*lab.Service
	sources     []netip.Addr // more addresses of the client
	agentArgs   []string
	lastAddress int
}

const proxyZone = "east"

var proxyPublicRanges = []netip.Prefix{netip.MustParsePrefix("198.18.0.0/24"), netip.MustParsePrefix("2001:db8:e::/120")}

func newProxyScene(t *testing.T) *proxyScene {
	l := lab.Start(t, lab.Options{
		Nodes: []string{"worker1", "worker2"}, Extra: []string{lab.Outside},
		NoAgents: true, NoOperator: true, NoPool: true, NoPeers: true,
	})
	s := &proxyScene{Lab: l, node: l.Host("worker1"), services: map[string]*lab.Service{}}
	s.agentArgs = slices.Clone(s.node.Agent.Args)
	s.setZone(t, proxyZone)

	senders := l.Pods(t, "senders", lab.Placement{"worker1": 1, "worker2": 1}).Pods()
	s.pod, s.farPod = senders[0], senders[1]
	s.addServices(t)
	s.addChangingServices(t)

	// The router sends only outsiders to the node, so what the node passes on comes back as an error.
	for _, prefix := range append(proxyPublicRanges, lab.ServiceCIDRV4, lab.ServiceCIDRV6) {
		like := prefix.Addr()
		l.Router.IP(t, fmt.Sprintf("route add %s via %s table 100", prefix, s.node.Like(like)))
		l.Host("worker2").IP(t, fmt.Sprintf("route add %s via %s dev %s onlink", prefix, s.node.OverlayAddrs().Like(like), lab.OverlayDevice))
	}
	for _, family := range []string{"-4", "-6"} {
		l.Router.Run(t, "ip", family, "rule", "add", "iif", "client", "table", "100")
	}

	// A CNI that masqueraded for every pod would hide a proxy that does not.
	for tool, address := range map[string]netip.Addr{"iptables": s.services["overlay"].Pods()[0].V4, "ip6tables": s.services["overlay"].Pods()[0].V6} {
		s.node.Run(t, tool, "-w", "-t", "nat", "-R", "CNI", "2", "-d", address.String(), "-j", "MASQUERADE")
		l.Host("worker2").Run(t, tool, "-w", "-t", "nat", "-F", "CNI")
	}
	return s
}

func (s *proxyScene) setZone(t *testing.T, zone string) {
	var node corev1.Node
	s.Update(t, s.node.Name, &node, func() { node.Labels[corev1.LabelTopologyZone] = zone })
}

// start runs a proxy on the node until the test ends.
func (s *proxyScene) start(t *testing.T, p serviceProxy, flags proxyFlags) {
	args := flags.args(p, s.node)
	process := s.node.Agent
	if p.kubeProxy {
		// kube-proxy 1.34 can miss the zone that its Node has at the start, but not a change.
		s.setZone(t, "elsewhere")
		process = s.node.StartKubeProxy(t, p.mode, append(args, "--iptables-min-sync-period=0s")...)
		s.setZone(t, proxyZone)
	} else {
		if p.legacy && flags == byClusterCIDR {
			s.node.Run(t, "iptables-legacy", "-w", "-t", "mangle", "-N", "KUBE-IPTABLES-HINT")
		}
		process.Args = slices.Concat(s.agentArgs, args, []string{"--dataplane=" + p.mode})
		process.Start(t)
		s.node.AwaitAgent(t)
	}
	t.Cleanup(func() { process.Stop(t) })
}

// clear removes a proxy's rules, and shows that the rows depended on them.
func (s *proxyScene) clear(t *testing.T, p serviceProxy) {
	if p.kubeProxy {
		s.node.Run(t, "kube-proxy", "--cleanup")
	} else {
		s.node.RunCleanup(t)
	}
	if p.legacy {
		s.node.Run(t, "iptables-legacy", "-w", "-t", "mangle", "-X", "KUBE-IPTABLES-HINT")
	}
	s.node.Run(t, "conntrack", "-F")
	for _, like := range s.node.All() {
		if err := s.try(proxyRow{from: fromPod, to: clusterIP("web"), want: sentToRouter}, like); err != nil {
			t.Errorf("without a proxy: %v", err)
		}
	}
}

func (s *proxyScene) publicAddresses() []string {
	s.lastAddress++
	return []string{fmt.Sprintf("198.18.0.%d", s.lastAddress), fmt.Sprintf("2001:db8:e::%d", s.lastAddress)}
}

func addressTexts(addresses lab.Addrs) []string {
	return []string{addresses.V4.String(), addresses.V6.String()}
}

// add makes a dual-stack Service of type LoadBalancer, served by some other
// load balancer, with external IPs too.
func (s *proxyScene) add(t *testing.T, name string, placement lab.Placement, options ...lab.ServiceOption) *lab.Service {
	everyAddress := lab.Edit(func(service *corev1.Service) {
		service.Spec.Type, service.Spec.ExternalIPs = corev1.ServiceTypeLoadBalancer, s.publicAddresses()
	})
	service := s.Pods(t, name, placement, append([]lab.ServiceOption{lab.DualStack, everyAddress}, options...)...)
	s.services[name] = service
	if service.Object.Spec.Type == corev1.ServiceTypeLoadBalancer {
		s.setIngress(t, service, corev1.LoadBalancerIPModeVIP, s.publicAddresses())
	}
	return service
}

func (s *proxyScene) setIngress(t *testing.T, service *lab.Service, mode corev1.LoadBalancerIPMode, addresses []string) {
	status := &service.Object.Status.LoadBalancer
	status.Ingress = nil
	for _, address := range addresses {
		status.Ingress = append(status.Ingress, corev1.LoadBalancerIngress{IP: address, IPMode: &mode})
	}
	if err := s.Kube.Status().Update(t.Context(), service.Object); err != nil {
		t.Fatal(err)
	}
}

func withSpec(edit func(*corev1.ServiceSpec)) lab.ServiceOption {
	return lab.Edit(func(service *corev1.Service) { edit(&service.Spec) })
}

var (
	externalLocal = withSpec(func(spec *corev1.ServiceSpec) { spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal })
	internalLocal = withSpec(func(spec *corev1.ServiceSpec) {
		spec.InternalTrafficPolicy = new(corev1.ServiceInternalTrafficPolicyLocal)
	})

	onBothNodes = lab.Placement{"worker1": 1, "worker2": 1}
	onNearNode  = lab.Placement{"worker1": 1}
	onFarNode   = lab.Placement{"worker2": 1}
)

// hinted gives the endpoints on each node the hints that the EndpointSlice controller would.
func hinted(distribution string, zones map[string]string) lab.ServiceOption {
	return func(service *lab.Service) {
		service.Object.Spec.TrafficDistribution = &distribution
		lab.EditEndpoints(func(pod *lab.Pod, endpoint *discoveryv1.Endpoint) {
			if zone := zones[pod.Node.Name]; zone != "" {
				endpoint.Hints = &discoveryv1.EndpointHints{ForZones: []discoveryv1.ForZone{{Name: zone}}}
			}
			if distribution == corev1.ServiceTrafficDistributionPreferSameNode {
				endpoint.Hints.ForNodes = []discoveryv1.ForNode{{Name: pod.Node.Name}}
			}
		})(service)
	}
}

func (s *proxyScene) addServices(t *testing.T) {
	s.add(t, "web", onBothNodes, lab.WithSCTP)
	s.addNamedPort(t)
	s.add(t, "ranges", onBothNodes, withSpec(func(spec *corev1.ServiceSpec) {
		spec.LoadBalancerSourceRanges = []string{s.Client.V4.String() + "/32", s.Client.V6.String() + "/128"}
	}))
	s.add(t, "local", onBothNodes, externalLocal)
	s.add(t, "local-far", onFarNode, externalLocal)
	s.add(t, "overlay", onNearNode, externalLocal)
	s.add(t, "internal", onBothNodes, internalLocal)
	s.add(t, "internal-far", onFarNode, internalLocal)

	const sameZone, sameNode = corev1.ServiceTrafficDistributionPreferSameZone, corev1.ServiceTrafficDistributionPreferSameNode
	s.add(t, "zone", onBothNodes, hinted(sameZone, map[string]string{"worker1": "west", "worker2": proxyZone}))
	s.add(t, "other-zone", onBothNodes, hinted(sameZone, map[string]string{"worker1": "west", "worker2": "north"}))
	s.add(t, "half-hinted", onBothNodes, hinted(sameZone, map[string]string{"worker2": proxyZone}))
	s.add(t, "same-node", onBothNodes, hinted(sameNode, map[string]string{"worker1": proxyZone, "worker2": proxyZone}))

	setStates := func(service *lab.Service, near, far lab.PodState) {
		service.Pods()[0].SetState(t, near)
		service.Pods()[1].SetState(t, far)
	}
	setStates(s.add(t, "rolling", onBothNodes, externalLocal), lab.Terminating, lab.Ready)
	setStates(s.add(t, "ending", onBothNodes), lab.Terminating, lab.Terminated)
	empty := s.add(t, "empty", onBothNodes)
	setStates(empty, lab.NotReady, lab.Terminated)
	s.node.Serve(t, uint16(empty.Object.Spec.Ports[0].NodePort)) // or the node would refuse by itself

	s.add(t, "single", onNearNode)
	const hostPort = 7070
	s.add(t, "host", onNearNode, lab.HostNetwork(hostPort), withSpec(func(spec *corev1.ServiceSpec) {
		spec.ExternalIPs, spec.Ports[0].Port = addressTexts(s.node.Addrs), hostPort
	}))
	s.addIgnoredServices(t)
}

// addNamedPort makes a Service whose two pods give one port name different numbers.
func (s *proxyScene) addNamedPort(t *testing.T) {
	named := s.add(t, "named", onBothNodes, withSpec(func(spec *corev1.ServiceSpec) { spec.Ports[0].TargetPort = intstr.FromString("web") }))
	far := named.Pods()[1]
	far.SetState(t, lab.Unlisted)
	far.Listen(t, 9090)
	for _, tool := range []string{"iptables", "ip6tables"} {
		far.Run(t, tool, "-w", "-A", "INPUT", "-p", "tcp", "--dport", fmt.Sprint(lab.PodPort), "-j", "REJECT")
	}
	for family, address := range map[string]netip.Addr{"4": far.V4, "6": far.V6} {
		s.Apply(t, fmt.Sprintf(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv%s,
			metadata: {name: named-far%[1]s, labels: {kubernetes.io/service-name: named}},
			ports: [{name: http, port: 9090}], endpoints: [{addresses: ["%s"], nodeName: worker2}]}`, family, address))
	}
}

// addIgnoredServices makes Services that name a destination which something else serves.
func (s *proxyScene) addIgnoredServices(t *testing.T) {
	s.Client.Serve(t, 80)
	real := addressTexts(s.Client.Addrs)
	s.setIngress(t, s.add(t, "proxied", onNearNode), corev1.LoadBalancerIPModeProxy, real)
	s.add(t, "headless", onNearNode, withSpec(func(spec *corev1.ServiceSpec) {
		spec.Type, spec.ClusterIP, spec.ExternalIPs = corev1.ServiceTypeClusterIP, corev1.ClusterIPNone, real
	}))
	s.add(t, "alias", onNearNode, withSpec(func(spec *corev1.ServiceSpec) {
		spec.Type, spec.ExternalName, spec.ExternalIPs, spec.IPFamilyPolicy = corev1.ServiceTypeExternalName, "example.org", real, nil
	}))

	foreign := s.add(t, "foreign", onBothNodes, lab.Edit(func(service *corev1.Service) {
		service.Labels = map[string]string{"service.kubernetes.io/service-proxy-name": "other"}
	}))
	address, pod := foreign.ClusterIP(), foreign.Pods()[1]
	s.node.NFT(t, fmt.Sprintf(`table inet other-proxy {
		chain services {
			type nat hook prerouting priority -50
			ip daddr %s tcp dport 80 dnat ip to %s
			ip6 daddr %s tcp dport 80 dnat ip6 to %s
		}
	}`, address.V4, lab.At(pod.V4, lab.PodPort), address.V6, lab.At(pod.V6, lab.PodPort)))
}
