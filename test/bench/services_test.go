package bench

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/edgelb/edgelb/test/bench/load"
	"github.com/edgelb/edgelb/test/lab"
)

const (
	servicePort = 80
	// endpointsPerSlice is the default of the EndpointSlice controller.
	endpointsPerSlice = 100
)

// A service is a Service with its EndpointSlices, as last written.
type service struct {
	object *corev1.Service
	slices []*discoveryv1.EndpointSlice
	// replaced counts the endpoints that were, so that each has its turn.
	replaced int
	// slowestRequest is the longest that the API server took over a replacement.
	slowestRequest time.Duration
}

func newService(name, node string, endpoints []netip.Addr, protocols ...corev1.Protocol) *service {
	s := &service{object: &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name}}}
	var ports []discoveryv1.EndpointPort
	for i, protocol := range protocols {
		port := corev1.ServicePort{Name: fmt.Sprint("port", i), Protocol: protocol, Port: servicePort, TargetPort: intstr.FromInt32(load.Port)}
		s.object.Spec.Ports = append(s.object.Spec.Ports, port)
		ports = append(ports, discoveryv1.EndpointPort{Name: &port.Name, Protocol: &protocol, Port: &port.TargetPort.IntVal})
	}
	for chunk := range slices.Chunk(endpoints, endpointsPerSlice) {
		slice := &discoveryv1.EndpointSlice{AddressType: discoveryv1.AddressTypeIPv4, Ports: slices.Clone(ports)}
		slice.Namespace, slice.Name = metav1.NamespaceDefault, fmt.Sprintf("%s-%d", name, len(s.slices))
		slice.Labels = map[string]string{discoveryv1.LabelServiceName: name}
		for _, address := range chunk {
			slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
				Addresses: []string{address.String()}, NodeName: new(node),
				Conditions: discoveryv1.EndpointConditions{Ready: new(true), Serving: new(true), Terminating: new(false)},
			})
		}
		s.slices = append(s.slices, slice)
	}
	return s
}

func (s *service) create(ctx context.Context, l *lab.Lab) error {
	for _, slice := range s.slices {
		if err := l.Kube.Create(ctx, slice); err != nil {
			return err
		}
	}
	return l.Kube.Create(ctx, s.object)
}

func (s *service) remove(t *testing.T, l *lab.Lab) {
	check(t, l.Kube.Delete(t.Context(), s.object))
	for _, slice := range s.slices {
		check(t, l.Kube.Delete(t.Context(), slice))
	}
}

func (s *service) clusterIP() netip.AddrPort {
	return lab.At(netip.MustParseAddr(s.object.Spec.ClusterIP), servicePort)
}

func (s *service) endpointCount() (count int) {
	for _, slice := range s.slices {
		count += len(slice.Endpoints)
	}
	return count
}

// replace puts new endpoints in the place of as many old ones, with one write.
func (s *service) replace(ctx context.Context, l *lab.Lab, endpoints []netip.Addr) error {
	slice := s.slices[0]
	for _, address := range endpoints {
		slice.Endpoints[s.replaced%len(slice.Endpoints)].Addresses = []string{address.String()}
		s.replaced++
	}
	start := time.Now()
	err := l.Kube.Update(ctx, slice)
	s.slowestRequest = max(s.slowestRequest, time.Since(start))
	return err
}

// inParallel calls f for 0 to count-1, enough at a time to keep the API server busy.
func inParallel(t *testing.T, count int, f func(i int) error) {
	t.Helper()
	var group errgroup.Group
	group.SetLimit(16)
	for i := range count {
		group.Go(func() error { return f(i) })
	}
	check(t, group.Wait())
}

// A catalogue is the ClusterIP Services that are loaded in bulk. No two endpoints share an address.
type catalogue struct {
	lab  *lab.Lab
	sink backend
	all  []*service
	used atomic.Int64
}

func (c *catalogue) size() int { return len(c.all) }

func (c *catalogue) newEndpoints(count int) (endpoints []netip.Addr) {
	for range count {
		endpoints = append(endpoints, nth(sinkRange, int(c.used.Add(1))))
	}
	return endpoints
}

func (c *catalogue) newService(name string, endpoints int) *service {
	return newService(name, c.sink.Node.Name, c.newEndpoints(endpoints), corev1.ProtocolTCP)
}

func (c *catalogue) growTo(t *testing.T, size int) {
	before := c.size()
	for i := before; i < size; i++ {
		c.all = append(c.all, c.newService(fmt.Sprint("service-", i), endpointsPerService))
	}
	added := c.all[before:]
	seed(t, c.lab, added)
	inParallel(t, len(added), func(i int) error { return c.lab.Kube.Create(t.Context(), added[i].slices[0]) })
}

// serve answers on the sink's addresses until the test ends.
func (c *catalogue) serve(t *testing.T) {
	server, err := load.Serve(c.sink, load.Cores()[len(load.Cores())-1])
	check(t, err)
	t.Cleanup(func() { check(t, server.Close()) })
}
