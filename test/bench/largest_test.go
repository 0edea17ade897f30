package bench

import (
	"errors"
	"fmt"
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/test/bench/load"
	"github.com/edgelb/edgelb/test/bench/report"
	"github.com/edgelb/edgelb/test/lab"
)

// A shape is one way to use up a budget. It is built at a percentage of that, for the agent of one node.
type shape struct {
	name       report.Shape
	onIPTables bool
	build      func(c *catalogue, percent int, node string) *large
}

const (
	mostPorts = v1alpha1.MaxPorts
	// mostEndpoints is what the budget leaves to a service with the most ports.
	mostEndpoints = model.MaxEntries / mostPorts
)

var (
	entriesOn   = map[string]int{nftablesEdge: model.MaxEntries, iptablesEdge: model.MaxIPTablesEntries}
	endpointsOn = map[string]int{nftablesEdge: model.MaxEndpoints, iptablesEdge: model.MaxIPTablesEndpoints}
)

var largest = []shape{
	{report.ManyEntries, true, func(c *catalogue, percent int, node string) *large {
		return newLarge(c, mostPorts, entriesOn[node]/mostPorts*percent/100, sinkNode).exposed()
	}},
	{report.EveryFeature, false, func(c *catalogue, percent int, _ string) *large {
		l := newLarge(c, mostPorts, mostEndpoints*percent/100, sinkNode).exposed()
		l.edge.Spec.SessionAffinity = &v1alpha1.SessionAffinity{}
		l.edge.Spec.Limits = &v1alpha1.Limits{NewConnectionsPerSourcePerSecond: 1000, ConnectionsPerSource: 1000}
		for _, text := range sourceRanges(256) {
			l.edge.Spec.SourceRanges = append(l.edge.Spec.SourceRanges, v1alpha1.CIDR(text))
		}
		return l
	}},
	{report.PortRanges, false, func(c *catalogue, percent int, _ string) *large {
		l := newLarge(c, 1, mostEndpoints*percent/100, sinkNode).exposed()
		for i := range int32(mostPorts) {
			l.edge.Spec.Ports = append(l.edge.Spec.Ports, v1alpha1.Port{Port: load.Port + 100*i, EndPort: load.Port + 100*i + 50})
		}
		return l
	}},
	{report.MixedTargets, false, func(c *catalogue, percent int, _ string) *large {
		l := newLarge(c, mostPorts, mostEndpoints*percent/100, sinkNode).exposed()
		for _, port := range l.slices[0].Ports[1:] {
			*port.Port += mostPorts
		}
		return l
	}},
	{report.OnOneNode, false, func(c *catalogue, percent int, node string) *large {
		return newLarge(c, mostPorts, mostEndpoints*percent/100, node).exposed()
	}},
	{report.ManyEndpoints, true, func(c *catalogue, percent int, node string) *large {
		l := newLarge(c, entriesOn[node]/endpointsOn[node], endpointsOn[node]*percent/100, sinkNode).exposed()
		// At this pace the agent still rests, by which the end of a write is known.
		l.edge.Spec.HealthCheck = &v1alpha1.HealthCheck{IntervalMilliseconds: 300_000}
		return l
	}},
	// With so few ports, each keeps its own elements for every endpoint.
	{report.FewPorts, false, func(c *catalogue, percent int, node string) *large {
		return newLarge(c, 4, endpointsOn[node]*percent/100, sinkNode).exposed()
	}},
	{report.ManyPorts, false, func(c *catalogue, percent int, _ string) *large {
		const addresses = model.MaxPorts / mostPorts
		l := newLarge(c, mostPorts, mostEndpoints/(1+addresses), sinkNode)
		for i := range addresses * percent / 100 {
			l.object.Spec.ExternalIPs = append(l.object.Spec.ExternalIPs, nth(spareRange, 1+i).String())
		}
		return l
	}},
	{report.ManySourceRanges, false, func(c *catalogue, percent int, _ string) *large {
		l := newLarge(c, mostPorts, endpointsPerService, sinkNode)
		spec := &l.object.Spec
		spec.Type, spec.LoadBalancerClass, spec.AllocateLoadBalancerNodePorts = corev1.ServiceTypeLoadBalancer, new(v1alpha1.DefaultLoadBalancerClass), new(false)
		spec.LoadBalancerSourceRanges = sourceRanges(model.MaxSourceRanges * percent / 100)
		return l
	}},
}

// spareRange has addresses that no packet is sent to or from.
var spareRange = netip.MustParsePrefix("198.19.128.0/17")

// sourceRanges lets the pods in. No two of the ranges can be merged.
func sourceRanges(count int) []string {
	ranges := []string{clusterRange.String()}
	for i := 1; i < count; i++ {
		ranges = append(ranges, nth(spareRange, 2*i).String()+"/32")
	}
	return ranges
}

// A large is the object under test: an EdgeService with its backend, or else the Service.
type large struct {
	*service
	edge *v1alpha1.EdgeService
}

// newLarge gives each port a target port of its own. Only the first answers.
func newLarge(c *catalogue, ports, endpoints int, node string) *large {
	s := newService("large", node, c.newEndpoints(endpoints))
	for i := range int32(ports) {
		port := corev1.ServicePort{Name: fmt.Sprint("port", i), Port: load.Port + i, TargetPort: intstr.FromInt32(load.Port + i)}
		s.object.Spec.Ports = append(s.object.Spec.Ports, port)
		for _, slice := range s.slices {
			slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: new(port.Name), Port: new(port.Port)})
		}
	}
	return &large{service: s}
}

func (l *large) exposed() *large {
	l.object.Spec.ClusterIP = corev1.ClusterIPNone
	l.edge = &v1alpha1.EdgeService{ObjectMeta: *l.object.ObjectMeta.DeepCopy()}
	l.edge.Spec.Backends, l.edge.Spec.IPFamilies = []v1alpha1.Backend{{Service: l.object.Name}}, []v1alpha1.IPFamily{v1alpha1.IPv4}
	return l
}

// objects returns the one whose coming and going is measured, and those that cost nothing without it.
func (l *large) objects() (measured client.Object, backend []client.Object) {
	for _, slice := range l.slices {
		backend = append(backend, slice)
	}
	if l.edge == nil {
		return l.object, backend
	}
	return l.edge, append(backend, l.object)
}

func (l *large) createBackend(t *testing.T, in *lab.Lab) {
	_, backend := l.objects()
	inParallel(t, len(backend), func(i int) error { return in.Kube.Create(t.Context(), backend[i]) })
}

func (l *large) deleteBackend(t *testing.T, in *lab.Lab) {
	_, backend := l.objects()
	inParallel(t, len(backend), func(i int) error { return in.Kube.Delete(t.Context(), backend[i]) })
}

// create returns where the first port answers.
func (l *large) create(t *testing.T, in *lab.Lab) netip.AddrPort {
	measured, _ := l.objects()
	check(t, in.Kube.Create(t.Context(), measured))
	if l.edge != nil {
		return in.Addresses(t, l.edge.Name).Port(load.Port)
	}
	if l.object.Spec.Type != corev1.ServiceTypeLoadBalancer {
		return lab.At(l.clusterIP().Addr(), load.Port)
	}
	lab.Eventually(t, "the Service has an address", func() error {
		if in.Get(t, l.object.Name, l.object); len(l.object.Status.LoadBalancer.Ingress) == 0 {
			return errors.New("it has none")
		}
		return nil
	})
	return lab.At(netip.MustParseAddr(l.object.Status.LoadBalancer.Ingress[0].IP), load.Port)
}

func (l *large) delete(t *testing.T, in *lab.Lab) {
	measured, _ := l.objects()
	check(t, in.Kube.Delete(t.Context(), measured))
}
