package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/test/lab"
)

// listNotReady adds a slice to a Service, until the test ends or remove is called. Its endpoints get no packets.
func listNotReady(t *testing.T, l *lab.Lab, service, node string, first netip.Addr, count int) (remove func()) {
	t.Helper()
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, GenerateName: service + "-", Labels: map[string]string{discoveryv1.LabelServiceName: service}},
		AddressType: discoveryv1.AddressTypeIPv4,
		Ports:       []discoveryv1.EndpointPort{{Name: new("http"), Port: new(int32(lab.PodPort))}},
	}
	for address := first; len(slice.Endpoints) < count; address = address.Next() {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			Addresses: []string{address.String()}, NodeName: &node, Conditions: discoveryv1.EndpointConditions{Ready: new(false)},
		})
	}
	if err := l.Kube.Create(t.Context(), slice); err != nil {
		t.Fatal(err)
	}
	remove = sync.OnceFunc(func() {
		if err := l.Kube.Delete(context.Background(), slice); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(remove)
	return remove
}

func awaitServiceEvent(t *testing.T, l *lab.Lab, service, reason string) {
	t.Helper()
	lab.Eventually(t, "the Service has the event "+reason, func() error {
		events, err := l.Kubectl("", "get", "events", "--field-selector", "involvedObject.name="+service+",reason="+reason, "--output=name")
		if err == nil && strings.TrimSpace(events) == "" {
			return errors.New("it has none")
		}
		return err
	})
}

func refusesWhatGrowsPastItsBudget(t *testing.T, l *lab.Lab) {
	budget := model.MaxEntries
	if l.Options.Dataplane == lab.IPTables {
		budget = model.MaxIPTablesEntries
	}
	most := budget / v1alpha1.MaxPorts
	bystander, other := exposePods(t, l, "modest", lab.Placement{"worker2": 1})
	var ports []string
	for port := range v1alpha1.MaxPorts {
		ports = append(ports, fmt.Sprintf("{port: %d, servicePort: http}", 80+port))
	}
	service := l.Pods(t, "growing", lab.Placement{"worker1": 1})
	address := exposeService(t, l, service, "ports: ["+strings.Join(ports, ", ")+"]")
	t.Cleanup(func() { l.Delete(t, "EdgeService", "growing") })
	stop := l.Client.KeepSending(t, lab.Requests{To: other.Port(80)})

	for i := range 2 {
		listNotReady(t, l, "growing", "worker1", netip.AddrFrom4([4]byte{10, 244, 11, 100}), (most-i)/2)
	}
	l.AwaitCondition(t, "EdgeService", "growing", "Degraded", metav1.ConditionTrue, "NearBudget")
	l.Client.Get(address.Port(179), 10).AllAnswered(t)

	shrink := listNotReady(t, l, "growing", "worker1", netip.AddrFrom4([4]byte{10, 244, 11, 99}), 1)
	l.AwaitCondition(t, "EdgeService", "growing", "Ready", metav1.ConditionFalse, "OverBudget")
	l.Router.AwaitRoute(t, address.Primary())
	if said, _ := l.Control.Try(lab.Binary(t), "explain", address.Primary().String()); !strings.Contains(said, fmt.Sprintf("the budget of %d entries", budget)) {
		t.Errorf("explain does not name the budget:\n%s", said)
	}

	shrink()
	l.AwaitCondition(t, "EdgeService", "growing", "Ready", metav1.ConditionTrue, "")
	awaitOnly(t, l, address, service.Pods()...)
	if err := stop().Reached(bystander.Pods()...); err != nil {
		t.Error(err)
	}
}

func keepsTheClusterIPOfAServiceOverBudget(t *testing.T, l *lab.Lab) {
	const ports = 100
	service := l.Pods(t, "sprawling", lab.Placement{"worker1": 1}, withSpec(func(spec *corev1.ServiceSpec) {
		for port := range int32(ports) {
			spec.Ports = append(spec.Ports, corev1.ServicePort{Name: fmt.Sprint("p", port), Port: 1000 + port, TargetPort: intstr.FromString("http")})
		}
		for address := netip.MustParseAddr("198.18.0.1"); len(spec.ExternalIPs) < model.MaxPorts/ports; address = address.Next() {
			spec.ExternalIPs = append(spec.ExternalIPs, address.String())
		}
	}))
	defer service.Delete(t)

	awaitServiceEvent(t, l, "sprawling", "OverBudget")
	for _, node := range l.Nodes() {
		node.AwaitPods(t, service.ClusterIP().Port(1000+ports-1), service.Pods()...)
		if strings.Contains(firewallOf(t, node), "198.18.0.1") {
			t.Errorf("%s has rules for an external IP", node)
		}
	}
}

func announcesHostsOfAPoolOverBudget(t *testing.T, l *lab.Lab) {
	var entries []string
	for i := range 256 {
		entries = append(entries, fmt.Sprintf(`"2001:db8:ffff:%x::1-2001:db8:ffff:%[1]x::fffe"`, i))
	}
	l.Apply(t, fmt.Sprintf(`
apiVersion: edgelb.io/v1alpha1
kind: EdgePool
metadata: {name: ragged}
spec: {autoAssign: false, advertisements: [{routes: Ranges}], addresses: [%s]}`, strings.Join(entries, ", ")))
	defer l.Delete(t, "EdgePool", "ragged")
	l.AwaitCondition(t, "EdgePool", "ragged", "Ready", metav1.ConditionFalse, "OverBudget")

	_, address := exposePods(t, l, "in-ragged", lab.Placement{"worker1": 1}, "pool: ragged", "ipFamilies: [IPv6]")
	defer l.Delete(t, "EdgeService", "in-ragged")
	if paths := l.Router.Paths(t, netip.MustParsePrefix("2001:db8:ffff:1::8/125")); len(paths) > 0 {
		t.Errorf("beside %s, the router has a part of a range: %v", address.V6, paths)
	}
}

func keepsItsRangeFromAnExternalIP(t *testing.T, l *lab.Lab) {
	const port = 15000
	holder := l.Pods(t, "ranged", lab.Placement{"worker1": 1}).Pods()[0]
	holder.Listen(t, port)
	address := l.Expose(t, "ranged", "ports: [{port: 10000, endPort: 20000}]")
	intruder := l.Pods(t, "intruder", lab.Placement{"worker2": 1}, withSpec(func(spec *corev1.ServiceSpec) {
		spec.Ports[0].Port, spec.ExternalIPs = port, []string{address.Primary().String()}
	}))
	defer intruder.Delete(t)
	for _, edge := range l.Edges() {
		edge.AwaitPods(t, intruder.ClusterIP().Port(port), intruder.Pods()...)
	}

	if err := l.Client.Get(address.Port(port), 20).Reached(holder); err != nil {
		t.Fatal(err)
	}
	awaitServiceEvent(t, l, "intruder", "AddressConflict")
}

func reachesAReadyPodWhoseAddressIsListedElsewhere(t *testing.T, l *lab.Lab) {
	service, address := exposePods(t, l, "reused", lab.Placement{"worker2": 1})
	pod := service.Pods()[0]
	former := l.Pods(t, "former", lab.Placement{"worker1": 1})
	listNotReady(t, l, "former", "worker1", pod.V4, 1)
	exposeService(t, l, former)

	if err := l.Client.Send(lab.Requests{To: lab.At(address.V4, 80), Count: 20, Parallel: 20}).Reached(pod); err != nil {
		t.Error(err)
	}
}
