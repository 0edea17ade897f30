package bench

import (
	"errors"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/test/bench/load"
	"github.com/edgelb/edgelb/test/bench/report"
	"github.com/edgelb/edgelb/test/lab"
)

// An edgePair is a lab with two edges and a worker, for what has no peer to compare with.
type edgePair struct {
	*run
	*pathMaker
	backend backend
}

func startEdgePair(t *testing.T, r *run) *edgePair {
	l := startLab(t, lab.Options{Nodes: []string{"edge1", "edge2", "worker1"}})
	return &edgePair{r, &pathMaker{lab: l}, startBackend(t, l, "worker1")}
}

// runAgents starts all agents anew, and returns when the edges announce.
func (e *edgePair) runAgents(t *testing.T, replicate bool, address netip.Addr) {
	for _, node := range e.lab.Nodes() {
		node.Agent.Stop(t)
	}
	e.lab.Router.AwaitRoute(t, address)
	for _, node := range e.lab.Nodes() {
		setFlag(node.Agent, "--replication", fmt.Sprint(replicate))
		node.Agent.Start(t)
	}
	for _, node := range e.lab.Nodes() {
		node.AwaitAgent(t)
	}
	e.lab.Router.AwaitRoute(t, address, e.lab.Edges()...)
}

// newBeacon exposes the backend, and returns the Service's name and an address that only BGP routes.
func (e *edgePair) newBeacon(t *testing.T) (string, netip.Addr) {
	s := e.newService(e.backend)
	check(t, s.create(t.Context(), e.lab))
	e.lab.ApplyEdgeService(t, s.object.Name)
	return s.object.Name, e.lab.Addresses(t, s.object.Name).V4
}

// measureReplication spreads the load over both edges, as a router does. Its
// samples are long, so that they hold the agents' periodic work in proportion.
func (e *edgePair) measureReplication(t *testing.T) {
	_, beacon := e.newBeacon(t)
	viaOneEdge := e.throughEdge(t, report.DNATNative, "DNAT", native, "edge1", e.backend)
	paths := []path{
		e.throughEdge(t, report.DNATNative, "DNAT", native, "edge1", e.backend),
		e.throughEdge(t, report.DirectNative, "Direct", native, "edge1", e.backend),
	}
	for _, p := range paths {
		e.lab.Router.IP(t, fmt.Sprintf("route replace %s nexthop via %s nexthop via %s", p.targets[0].Addr(), p.entry.V4, e.lab.Host("edge2").V4))
	}
	for round := range e.rounds {
		for _, metric := range []report.Metric{report.Unreplicated, report.Replicated} {
			e.runAgents(t, metric == report.Replicated, beacon)
			if metric == report.Replicated && round == 0 {
				viaOneEdge.await(t, e.lab.Client, lab.Patience)
				e.awaitCopy(t, viaOneEdge)
			}
			for _, p := range paths {
				p.await(t, e.lab.Client, lab.Patience)
				e.awaitCalm(t)
				e.record(t, p.subject, 0, samples{metric: p.connectionRate(t, e.lab.Client, 10*e.sample)})
				forgetFlows(t, e.lab.Edges()...)
			}
		}
	}
}

// awaitCopy shows that replication is at work: a connection through one edge appears on the other.
func (e *edgePair) awaitCopy(t *testing.T, p path) {
	server, err := load.Serve(p.backend, load.Cores()[0])
	check(t, err)
	defer func() { check(t, server.Close()) }()
	defer e.lab.Client.Dial(t, "tcp", p.targets[0]).Close()
	lab.Eventually(t, "edge2 has a copy of edge1's flow", func() error {
		if len(e.lab.Host("edge2").Conntrack(t, p.targets[0].Addr())) == 0 {
			return errors.New("it has none")
		}
		return nil
	})
}

// measureAnnouncing times new EdgeServices until the router has each one's route through both edges.
func (e *edgePair) measureAnnouncing(t *testing.T) {
	backendName, beacon := e.newBeacon(t)
	e.runAgents(t, true, beacon)
	server, err := load.Serve(e.backend, load.Cores()[0])
	check(t, err)
	defer func() { check(t, server.Close()) }()

	for repeat := range e.repeats {
		before := len(e.announced(t))
		objects := make([]v1alpha1.EdgeService, e.edgeServices)
		e.awaitCalm(t)
		start := time.Now()
		inParallel(t, len(objects), func(i int) error {
			objects[i].ObjectMeta = metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: fmt.Sprintf("burst-%d-%d", repeat, i)}
			objects[i].Spec.Backends = []v1alpha1.Backend{{Service: backendName}}
			return e.lab.Kube.Create(t.Context(), &objects[i])
		})
		created := time.Since(start)
		addresses := e.awaitAnnounced(t, before+len(objects))
		e.record(t, report.Cluster, len(objects), samples{report.Created: created.Seconds(), report.Announced: time.Since(start).Seconds()})

		for _, address := range addresses {
			_, err := load.Probe(e.lab.Client, lab.At(address, servicePort), lab.Patience)
			check(t, err)
		}
		inParallel(t, len(objects), func(i int) error { return e.lab.Kube.Delete(t.Context(), &objects[i]) })
		e.awaitAnnounced(t, before)
	}
}

func (e *edgePair) awaitAnnounced(t *testing.T, count int) (addresses []netip.Addr) {
	t.Helper()
	lab.Within(t, startLimit, fmt.Sprintf("the router has %d routes", count), func() error {
		if addresses = e.announced(t); len(addresses) != count {
			return fmt.Errorf("it has %d", len(addresses))
		}
		return nil
	})
	return addresses
}

// announced returns the addresses that the router's kernel routes through both edges.
func (e *edgePair) announced(t *testing.T) (addresses []netip.Addr) {
	t.Helper()
	var routes []netlink.Route
	check(t, e.lab.Router.Do(func() (err error) {
		for again := true; again; again = errors.Is(err, netlink.ErrDumpInterrupted) {
			routes, err = netlink.RouteList(nil, netlink.FAMILY_V4)
		}
		return err
	}))
	for _, route := range routes {
		if address, ok := netip.AddrFromSlice(route.Dst.IP.To4()); ok && poolRange.Contains(address) && len(route.MultiPath) == 2 {
			addresses = append(addresses, address)
		}
	}
	return addresses
}
