package lab

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A Placement is the number of pods on each node.
type Placement map[string]int

// A Service is a Kubernetes Service with its pods. The lab stands in for
// kubelet and the EndpointSlice controller.
type Service struct {
	// Object is the Service as last written.
	Object *corev1.Service

	lab          *Lab
	hostNetwork  bool
	editEndpoint func(*Pod, *discoveryv1.Endpoint)

	mu   sync.Mutex
	pods []*Pod
}

// A ServiceOption changes a Service before it is created.
type ServiceOption func(*Service)

// DualStack gives the Service both families, if the lab has both.
func DualStack(s *Service) { s.Object.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyPreferDualStack) }

// WithSCTP adds port 80 over SCTP.
func WithSCTP(s *Service) {
	s.Object.Spec.Ports = append(s.Object.Spec.Ports, servicePort("sctp", corev1.ProtocolSCTP))
}

// TargetPort makes the pods serve on another port than PodPort.
func TargetPort(port uint16) ServiceOption {
	return func(s *Service) {
		for i := range s.Object.Spec.Ports {
			s.Object.Spec.Ports[i].TargetPort = intstr.FromInt32(int32(port))
		}
	}
}

// HostNetwork puts the pods, one a node at most, on a port of their nodes.
func HostNetwork(port uint16) ServiceOption {
	return func(s *Service) {
		s.hostNetwork = true
		TargetPort(port)(s)
	}
}

// Edit makes any other change. Pods listen on every target port; a named one is PodPort.
func Edit(edit func(*corev1.Service)) ServiceOption { return func(s *Service) { edit(s.Object) } }

// EditEndpoints changes each endpoint whenever it is published, to add hints for instance.
func EditEndpoints(edit func(*Pod, *discoveryv1.Endpoint)) ServiceOption {
	return func(s *Service) { s.editEndpoint = edit }
}

func servicePort(name string, protocol corev1.Protocol) corev1.ServicePort {
	return corev1.ServicePort{Name: name, Protocol: protocol, Port: 80, TargetPort: intstr.FromInt32(PodPort)}
}

// Pods sets the pods of the Service "name" or "namespace/name". The first call
// creates it, with the options and with port 80 over TCP ("http") and UDP ("udp").
func (l *Lab) Pods(t T, name string, placement Placement, options ...ServiceOption) *Service {
	t.Helper()
	l.mu.Lock()
	s := l.services[key(name)]
	l.mu.Unlock()
	if s == nil {
		s = l.createService(t, key(name), options)
	} else if err := l.Kube.Get(context.Background(), key(name), s.Object); apierrors.IsNotFound(err) {
		s.Delete(t) // Someone deleted it behind the lab's back.
		s = l.createService(t, key(name), options)
	}
	s.Scale(t, placement)
	return s
}

func (l *Lab) createService(t T, name client.ObjectKey, options []ServiceOption) *Service {
	t.Helper()
	s := &Service{lab: l, Object: &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name},
		Spec: corev1.ServiceSpec{
			Selector: map[string]string{"app": name.Name},
			Ports:    []corev1.ServicePort{servicePort("http", corev1.ProtocolTCP), servicePort("udp", corev1.ProtocolUDP)},
		},
	}}
	for _, option := range options {
		option(s)
	}
	ctx := context.Background()
	must(t, client.IgnoreAlreadyExists(l.Kube.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name.Namespace}})))
	must(t, client.IgnoreAlreadyExists(l.Kube.Create(ctx, s.Object)))
	must(t, l.Kube.Get(ctx, name, s.Object))
	l.mu.Lock()
	defer l.mu.Unlock()
	l.services[name] = s
	return s
}

// ClusterIP returns the Service's addresses.
func (s *Service) ClusterIP() (addrs Addrs) {
	for _, text := range s.Object.Spec.ClusterIPs {
		if addr, err := netip.ParseAddr(text); err == nil {
			addrs.set(addr)
		}
	}
	return addrs
}

// Pods returns the pods, oldest first.
func (s *Service) Pods() []*Pod {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.pods)
}

// Scale adds and removes pods, the newest first, in one change of the EndpointSlice.
func (s *Service) Scale(t T, placement Placement) {
	t.Helper()
	missing := maps.Clone(placement)
	var surplus []*Pod
	for _, pod := range s.Pods() {
		if missing[pod.Node.Name] > 0 {
			missing[pod.Node.Name]--
		} else {
			surplus = append(surplus, pod)
		}
	}
	for _, node := range slices.Sorted(maps.Keys(missing)) {
		for range missing[node] {
			s.startPod(t, s.lab.Host(node))
		}
	}
	s.Remove(t, surplus...)
}

// Add starts one more ready pod.
func (s *Service) Add(t T, node string) *Pod {
	t.Helper()
	pod := s.startPod(t, s.lab.Host(node))
	s.Publish(t)
	return pod
}

// Remove takes pods out of the EndpointSlice and ends them at once.
func (s *Service) Remove(t T, pods ...*Pod) {
	t.Helper()
	s.mu.Lock()
	s.pods = slices.DeleteFunc(s.pods, func(pod *Pod) bool { return slices.Contains(pods, pod) })
	s.mu.Unlock()
	s.Publish(t)
	for _, pod := range pods {
		pod.stop(t)
	}
}

// Update edits the Service and publishes its endpoints anew.
func (s *Service) Update(t T, edit func(*corev1.Service)) {
	t.Helper()
	s.lab.Update(t, client.ObjectKeyFromObject(s.Object).String(), s.Object, func() { edit(s.Object) })
	s.Publish(t)
}

// Delete removes the Service, its EndpointSlices and its pods.
func (s *Service) Delete(t T) {
	t.Helper()
	s.Remove(t, s.Pods()...)
	l, ctx := s.lab, context.Background()
	must(t, client.IgnoreNotFound(l.Kube.Delete(ctx, s.Object)))
	for _, family := range s.Object.Spec.IPFamilies {
		must(t, client.IgnoreNotFound(l.Kube.Delete(ctx, s.slice(family))))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.services, client.ObjectKeyFromObject(s.Object))
}

// Publish writes the EndpointSlices, one a family.
func (s *Service) Publish(t T) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, family := range s.Object.Spec.IPFamilies {
		// The API server creates an EndpointSlice only by POST.
		err := s.lab.Kube.Update(context.Background(), s.slice(family))
		if apierrors.IsNotFound(err) {
			err = s.lab.Kube.Create(context.Background(), s.slice(family))
		}
		must(t, err)
	}
}

func targetPort(port corev1.ServicePort) int32 { return cmp.Or(port.TargetPort.IntVal, PodPort) }

func (s *Service) slice(family corev1.IPFamily) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{AddressType: discoveryv1.AddressType(family)}
	slice.Namespace, slice.Name = s.Object.Namespace, s.Object.Name+"-"+strings.ToLower(string(family))
	slice.Labels = map[string]string{discoveryv1.LabelServiceName: s.Object.Name}
	maps.Copy(slice.Labels, s.Object.Labels)
	if s.Object.Spec.ClusterIP == corev1.ClusterIPNone {
		slice.Labels[corev1.IsHeadlessService] = ""
	}
	for _, port := range s.Object.Spec.Ports {
		slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: &port.Name, Protocol: &port.Protocol, Port: new(targetPort(port))})
	}
	for _, pod := range s.pods {
		for _, addr := range pod.All() {
			if familyOf(addr) == family && pod.state != Unlisted {
				slice.Endpoints = append(slice.Endpoints, s.endpoint(pod, addr))
			}
		}
	}
	return slice
}

func (s *Service) endpoint(pod *Pod, addr netip.Addr) discoveryv1.Endpoint {
	endpoint := discoveryv1.Endpoint{
		Addresses: []string{addr.String()},
		NodeName:  &pod.Node.Name,
		TargetRef: &corev1.ObjectReference{Kind: "Pod", Namespace: s.Object.Namespace, Name: pod.Name},
		Conditions: discoveryv1.EndpointConditions{
			Ready:       new(pod.state == Ready),
			Serving:     new(pod.state == Ready || pod.state == Terminating),
			Terminating: new(pod.state == Terminating || pod.state == Terminated),
		},
	}
	if s.editEndpoint != nil {
		s.editEndpoint(pod, &endpoint)
	}
	return endpoint
}

// freeName returns the first unused name of the form web-worker1-0.
func (s *Service) freeName(node *Host) string {
	pods := s.Pods()
	for i := 0; ; i++ {
		name := fmt.Sprintf("%s-%s-%d", s.Object.Name, node.Name, i)
		if !slices.ContainsFunc(pods, func(pod *Pod) bool { return pod.Name == name }) {
			return name
		}
	}
}
