package diagnose

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/controllers/convert"
	"github.com/edgelb/edgelb/controllers/loadbalancer"
	"github.com/edgelb/edgelb/edge/iprange"
	"github.com/edgelb/edgelb/edge/model"
)

// Service is an EdgeService, or a Service of type LoadBalancer read as one.
type Service struct {
	model.Owner
	edgeService *v1alpha1.EdgeService
	// balancer is nil for an EdgeService.
	balancer *corev1.Service
}

func fromEdgeService(object *v1alpha1.EdgeService) Service {
	return Service{Owner: model.Owner{Kind: model.KindEdgeService, ObjectName: convert.Name(object)}, edgeService: object}
}

func fromBalancer(object *corev1.Service, grant *v1alpha1.EdgeGrant) Service {
	edgeService, _ := loadbalancer.Convert(object)             // the operator reports a bad annotation
	edgeService.Status, _ = loadbalancer.Status(object, grant) // and lost terms
	return Service{Owner: model.Owner{Kind: model.KindService, ObjectName: convert.Name(object)}, edgeService: edgeService, balancer: object}
}

// claimed is false for another controller's Service. The operator's class is a
// flag, so a Service counts as its own if it has its conditions or the default class.
func (s Service) claimed() bool {
	return s.balancer == nil || s.class().Name == v1alpha1.DefaultLoadBalancerClass ||
		slices.ContainsFunc(s.balancer.Status.Conditions, func(c metav1.Condition) bool { return strings.HasPrefix(c.Type, v1alpha1.ServiceConditionPrefix) })
}

// class serves this very service.
func (s Service) class() loadbalancer.Class {
	if s.balancer == nil {
		return loadbalancer.Class{}
	}
	return loadbalancer.Class{Name: ptr.Deref(s.balancer.Spec.LoadBalancerClass, ""), Classless: true}
}

func (s Service) condition(kind string) metav1.Condition {
	if s.balancer != nil {
		return current(s.balancer.Status.Conditions, v1alpha1.ServiceConditionPrefix+kind, s.balancer.Generation)
	}
	return current(s.edgeService.Status.Conditions, kind, s.edgeService.Generation)
}

// Backends names the Services that hold the endpoints.
func (s Service) Backends() []string {
	var names []string
	for _, backend := range s.edgeService.Spec.Backends {
		names = append(names, backend.Service)
	}
	return names
}

// hasAddress counts an address that the service only asks for, since a refusal wants explaining too.
func (s Service) hasAddress(address netip.Addr) bool {
	texts := slices.Clone(s.edgeService.Spec.Addresses)
	for _, held := range s.edgeService.Status.Addresses {
		texts = append(texts, held.IP)
	}
	for _, old := range s.edgeService.Status.RetiringAddresses {
		texts = append(texts, old.IP)
	}
	if s.balancer != nil {
		for _, ingress := range s.balancer.Status.LoadBalancer.Ingress {
			texts = append(texts, v1alpha1.IPAddress(ingress.IP))
		}
	}
	set, _ := iprange.ParseSet(texts) // it holds what could be read
	return set.Contains(address)
}

func (s Service) hasPort(port uint16) bool {
	return slices.ContainsFunc(s.edgeService.Status.Ports, func(p v1alpha1.GrantedPort) bool {
		return p.Port <= int32(port) && int32(port) <= max(p.Port, p.EndPort)
	})
}

func (v *View) services() []Service {
	var all []Service
	grants := loadbalancer.GrantsIn(v.Grants)
	for i := range v.EdgeServices {
		all = append(all, fromEdgeService(&v.EdgeServices[i]))
	}
	for i := range v.Services {
		if v.Services[i].Spec.Type == corev1.ServiceTypeLoadBalancer {
			all = append(all, fromBalancer(&v.Services[i], grants.Of(&v.Services[i])))
		}
	}
	slices.SortFunc(all, func(a, b Service) int { return a.Compare(b.Owner) })
	return all
}

// Served returns the services that are edgelb's, sorted.
func (v *View) Served() []Service {
	return slices.DeleteFunc(v.services(), func(s Service) bool { return !s.claimed() })
}

// Query is what explain is asked about: a name, or an address with or without a port.
type Query struct {
	// Namespace is empty for an address, which may be in any.
	model.ObjectName
	kind    *model.Kind
	address netip.Addr
	port    uint16
}

var kindNames = map[string]model.Kind{
	"edgeservice": model.KindEdgeService, "edgeservices": model.KindEdgeService, "esvc": model.KindEdgeService, "edgeservice.edgelb.io": model.KindEdgeService,
	"service": model.KindService, "services": model.KindService, "svc": model.KindService,
}

// ParseQuery reads NAME, NAMESPACE/NAME, KIND/NAME, ADDRESS or ADDRESS:PORT.
func ParseQuery(text, namespace string) (Query, error) {
	if address, err := netip.ParseAddr(strings.Trim(text, "[]")); err == nil {
		return Query{address: address.Unmap()}, nil
	}
	if at, err := netip.ParseAddrPort(text); err == nil {
		return Query{address: at.Addr().Unmap(), port: at.Port()}, nil
	}
	q := Query{ObjectName: model.ObjectName{Namespace: namespace, Name: text}}
	if first, name, found := strings.Cut(text, "/"); found {
		if kind, isKind := kindNames[strings.ToLower(first)]; isKind {
			q.Name, q.kind = name, &kind
		} else {
			q.Namespace, q.Name = first, name
		}
	}
	if q.Name == "" || q.Namespace == "" || strings.ContainsAny(q.Name, "/: ") {
		return Query{}, fmt.Errorf("%q is no name or address; give one such as web, shop/web, svc/web, 203.0.113.10 or 203.0.113.10:443", text)
	}
	return q, nil
}

// Find returns the services that a query means. An address may be shared, and a
// plain Service stands for the EdgeServices that it is a backend of.
func (v *View) Find(q Query) ([]Service, error) {
	choose := func(keep func(Service) bool) []Service {
		return slices.DeleteFunc(v.services(), func(s Service) bool { return !keep(s) })
	}
	if q.address.IsValid() {
		found := choose(func(s Service) bool { return s.hasAddress(q.address) && (q.port == 0 || s.hasPort(q.port)) })
		if len(found) == 0 {
			return nil, v.noHolder(q, choose(func(s Service) bool { return s.hasAddress(q.address) }))
		}
		return found, nil
	}
	named := func(s Service) bool { return s.ObjectName == q.ObjectName && (q.kind == nil || *q.kind == s.Kind) }
	for _, keep := range []func(Service) bool{
		func(s Service) bool { return named(s) && s.claimed() },
		func(s Service) bool {
			return s.balancer == nil && s.Namespace == q.Namespace && slices.Contains(s.Backends(), q.Name) && (q.kind == nil || *q.kind == model.KindService)
		},
		named,
	} {
		if found := choose(keep); len(found) > 0 {
			return found, nil
		}
	}
	if service := v.service(q.ObjectName); service != nil && (q.kind == nil || *q.kind == model.KindService) {
		return nil, fmt.Errorf("the Service %s is of type %s, and no EdgeService has it as a backend: create one to give it an external address", q.ObjectName, service.Spec.Type)
	}
	return nil, fmt.Errorf("namespace %s has no EdgeService or Service %q; choose another with -n", q.Namespace, q.Name)
}

func (v *View) service(name model.ObjectName) *corev1.Service {
	for i := range v.Services {
		if convert.Name(&v.Services[i]) == name {
			return &v.Services[i]
		}
	}
	return nil
}

func (v *View) noHolder(q Query, onOtherPorts []Service) error {
	if len(onOtherPorts) > 0 {
		return fmt.Errorf("no service has port %d on %s, so it is refused; %s has other ports there", q.port, q.address, onOtherPorts[0].Owner)
	}
	for _, service := range v.Services {
		if slices.Contains(service.Spec.ClusterIPs, q.address.String()) {
			return fmt.Errorf("%s is the ClusterIP of Service %s/%s, and takes no path through an edge", q.address, service.Namespace, service.Name)
		}
	}
	for _, pool := range v.Pools {
		if addresses, _ := iprange.ParseSet(pool.Spec.Addresses); addresses.Contains(q.address) {
			return fmt.Errorf("%s is in EdgePool %s, but no service has it", q.address, pool.Name)
		}
	}
	return fmt.Errorf("no service has %s, and it is in no EdgePool", q.address)
}
