package e2e

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/test/lab"
	"github.com/edgelb/edgelb/test/lab/replicated"
)

// failoverWindow bounds the TCP window of the client and the first pods, so that a test can outrun it.
const failoverWindow = 256 << 10

var (
	// thousandConnections is mostly idle, to be cheap; every check makes each one speak.
	thousandConnections = lab.Mix{lab.Idle: 904, lab.Talk: 60, lab.Push: 30, lab.Bulk: 6, lab.Datagrams: 40}
	fewConnections      = lab.Mix{lab.Idle: 20, lab.Talk: 10, lab.Push: 10}
)

// failoverScene is a lab with BFD, pods on edges and workers, and a service for each way to reach them.
type failoverScene struct {
	*lab.Lab
	// owner is the test that the load outlives its subtests for.
	owner    *testing.T
	pods     *lab.Service
	services []*failoverService
	load     lab.Load
	// pristine is the state of edge3 before its first agent.
	pristine []string
}

type failoverService struct {
	lab.Addrs
	name   string
	direct bool
	mix    lab.Mix
}

func startFailoverScene(t *testing.T, options lab.Options, mix lab.Mix) *failoverScene {
	options.NoPeers = true
	options.OperatorArgs = append(options.OperatorArgs, "--leader-elect=false") // or a killed one is waited for
	options.AgentArgs = append(options.AgentArgs, "--drain-delay=1s")
	s := &failoverScene{Lab: lab.Start(t, options), owner: t}
	s.PeerWithBFD(t)
	s.pods = s.Pods(t, "web", lab.Placement{"worker1": 2, "worker2": 1, "edge1": 1, "edge2": 1}, lab.DualStack)
	s.Pods(t, "proxied", lab.Placement{"worker1": 1, "edge2": 1}, lab.DualStack)
	s.Pods(t, "host", lab.Placement{"worker1": 1, "edge2": 1}, lab.DualStack, lab.HostNetwork(9090))
	window := fmt.Sprintf("net.ipv4.tcp_rmem=4096 65536 %d", failoverWindow)
	s.Client.Sysctl(t, window)
	for _, pod := range s.pods.Pods() {
		pod.Sysctl(t, window)
	}

	const web = "backends: [{service: web}]"
	specs := map[string][]string{"dnat": {web}, "proxied": {"limits: {synProxy: true}"}, "host": nil, "direct": {web, "mode: Direct"}}
	s.services = []*failoverService{{name: "dnat", mix: mix}, {name: "proxied", mix: fewConnections}, {name: "host", mix: fewConnections}}
	if options.Dataplane != lab.IPTables {
		s.services = append(s.services, &failoverService{name: "direct", direct: true, mix: mix})
	}
	for _, service := range s.services {
		s.ApplyEdgeService(t, service.name, specs[service.name]...)
	}
	for _, service := range s.services {
		service.Addrs = s.Expose(t, service.name, specs[service.name]...)
	}
	s.awaitPods(t)
	return s
}

// modes returns the services in modes DNAT and, where it exists, Direct.
func (s *failoverScene) modes() []*failoverService {
	return slices.DeleteFunc(slices.Clone(s.services), func(f *failoverService) bool { return f.name != "dnat" && !f.direct })
}

// awaitPods waits until new connections reach exactly the pods that are not left out.
func (s *failoverScene) awaitPods(t *testing.T, leftOut ...*lab.Pod) {
	t.Helper()
	pods := slices.DeleteFunc(s.pods.Pods(), func(pod *lab.Pod) bool { return slices.Contains(leftOut, pod) })
	for _, service := range s.modes() {
		for _, addr := range service.All() {
			// The timeout leaves room for a repeated SYN: the services share their
			// pods, and a pod refuses a port that it holds in TIME_WAIT for another address.
			requests := lab.Requests{To: lab.At(addr, 80), Count: 16 * (len(pods) + 1), Timeout: 3 * time.Second, Parallel: 32}
			lab.Eventually(t, fmt.Sprint(requests.To, " reaches ", pods), func() error { return s.Client.Send(requests).Reached(pods...) })
		}
	}
}

// hold replaces the load, and returns when it is old enough to be on every edge.
func (s *failoverScene) hold(t *testing.T) {
	t.Helper()
	s.load.Close()
	s.load = nil
	for _, service := range s.services {
		s.load = append(s.load, s.Client.HoldMix(s.owner, service.Addrs, 80, service.mix)...)
	}
	for _, edge := range s.Edges() {
		for _, service := range s.services {
			lab.Eventually(t, edge.Name+" knows the flows to "+service.name, func() error {
				if known := service.flowsKnownTo(t, edge); known < service.mix.Total() {
					return fmt.Errorf("it knows %d of %d", known, service.mix.Total())
				}
				return nil
			})
		}
	}
}

func (f *failoverService) flowsKnownTo(t *testing.T, edge *lab.Host) (count int) {
	if f.direct {
		return strings.Count(edge.Run(t, "nft", "list", "map", "netdev", "edgelb", "reported_pins"), " expires ")
	}
	for _, addr := range f.All() {
		for _, entry := range edge.Conntrack(t, addr) {
			if strings.Contains(entry, "ESTABLISHED") || strings.HasPrefix(entry, "udp") {
				count++
			}
		}
	}
	return count
}

func (s *failoverScene) awaitReplicated(t *testing.T) {
	t.Helper()
	s.awaitReplicatedTo(t, s.Edges()...)
}

// awaitReplicatedTo opens enough connections for some to pass each edge, and waits until the edges
// have them all. An edge copies its flows in order of age, so they then have the older ones too.
func (s *failoverScene) awaitReplicatedTo(t *testing.T, edges ...*lab.Host) {
	t.Helper()
	to := s.services[0].Port(80)
	var markers []net.Conn
	for range 8 * len(edges) {
		conn := s.Client.Dial(t, "tcp", to)
		defer conn.Close()
		markers = append(markers, conn)
	}
	for _, edge := range edges {
		replicated.AwaitEntries(t, edge, markers...)
	}
}

func (s *failoverScene) awaitCopies(t *testing.T, from string, to netip.AddrPort, edges ...*lab.Host) {
	t.Helper()
	port := fmt.Sprint(netip.MustParseAddrPort(from).Port())
	for _, edge := range edges {
		lab.Eventually(t, edge.Name+" has a copy", func() error {
			out, err := edge.Try("conntrack", "-L", "-p", "tcp", "-d", to.Addr().String(), "--sport", port)
			if err == nil && !strings.Contains(out, "ESTABLISHED") {
				err = fmt.Errorf("it lists %q", out)
			}
			return err
		})
	}
}

// awaitRoutes waits until the router sends every service to exactly these edges.
func (s *failoverScene) awaitRoutes(t *testing.T, edges ...*lab.Host) {
	t.Helper()
	for _, service := range s.services {
		for _, addr := range service.All() {
			s.Router.AwaitRoute(t, addr, edges...)
		}
	}
}

func (s *failoverScene) edgesBut(out ...*lab.Host) []*lab.Host {
	return slices.DeleteFunc(s.Edges(), func(edge *lab.Host) bool { return slices.Contains(out, edge) })
}

// whole checks that no connection is broken, and that new ones work.
func (s *failoverScene) whole(t *testing.T) {
	t.Helper()
	s.load.NoneBroken(t)
	s.servesNew(t)
}

func (s *failoverScene) servesNew(t *testing.T) {
	t.Helper()
	for _, service := range s.services {
		for _, addr := range service.All() {
			s.Client.Get(lab.At(addr, 80), 20).AllFrom(t, s.Client.Like(addr))
		}
	}
}

// changeEndpoints adds a pod, after which the shared hash sends most flows elsewhere.
func (s *failoverScene) changeEndpoints(t *testing.T) {
	t.Helper()
	s.pods.Add(t, "worker2")
	s.awaitPods(t)
}

func (s *failoverScene) editNode(t *testing.T, node *lab.Host, edit func(*corev1.Node)) {
	t.Helper()
	var object corev1.Node
	s.Update(t, node.Name, &object, func() { edit(&object) })
}

func (s *failoverScene) setDrain(t *testing.T, edge *lab.Host, drain bool) {
	t.Helper()
	s.editNode(t, edge, func(node *corev1.Node) {
		node.Annotations = nil
		if drain {
			node.Annotations = map[string]string{v1alpha1.AnnotationDrain: "true"}
		}
	})
}

func (s *failoverScene) awaitStatus(t *testing.T, node *lab.Host, what string, holds func(v1alpha1.EdgeNodeStatus) bool) {
	t.Helper()
	lab.Eventually(t, node.Name+" "+what, func() error {
		var object v1alpha1.EdgeNode
		if err := s.Kube.Get(t.Context(), client.ObjectKey{Name: node.Name}, &object); err != nil || holds(object.Status) {
			return err
		}
		return fmt.Errorf("its status is %+v", object.Status)
	})
}

func (s *failoverScene) awaitDrain(t *testing.T, edge *lab.Host, state v1alpha1.DrainState) {
	t.Helper()
	s.awaitStatus(t, edge, "is "+string(state), func(status v1alpha1.EdgeNodeStatus) bool { return status.Drain == state })
}

// sendVia makes the router send what matches an `ip rule` selector to one edge, until the test ends.
func (s *failoverScene) sendVia(t *testing.T, selector string, edge *lab.Host) {
	t.Helper()
	table := 100 + slices.Index(s.Edges(), edge)
	rule := fmt.Sprintf("%s lookup %d", selector, table)
	s.Router.IP(t, fmt.Sprintf("route replace default via %s table %d", edge.V4, table), "rule add "+rule)
	t.Cleanup(func() { s.Router.IP(t, "rule delete "+rule) })
}

// dropOnArrival makes a node drop what matches, ahead of every other rule, until undo is called.
func dropOnArrival(t *testing.T, node *lab.Host, matches ...string) (undo func()) {
	t.Helper()
	node.NFT(t, fmt.Sprintf("table inet fault { chain arrival { type filter hook prerouting priority -500; %s drop; }; }", strings.Join(matches, " drop; ")))
	return func() { node.NFT(t, "delete table inet fault") }
}

// isolateFromNodes cuts a node off from the others, but not from its router or the API server.
func isolateFromNodes(t *testing.T, net *lab.Lab, node *lab.Host) (undo func()) {
	t.Helper()
	var fromOthers []string
	for _, other := range net.Nodes() {
		if other != node {
			fromOthers = append(fromOthers, "ip saddr "+other.V4.String(), "ether saddr "+model.NodeName(other.Name).MAC().String())
		}
	}
	return dropOnArrival(t, node, fromOthers...) // so it answers no probe either
}
