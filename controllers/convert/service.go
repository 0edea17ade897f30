// Package convert turns Kubernetes objects into the planner's inputs. Each
// function leaves out what it cannot read, so that one bad value stops nothing else.
package convert

import (
	"fmt"
	"net/netip"
	"strings"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/edgelb/edgelb/edge/model"
)

// labelOtherProxy marks a Service that another proxy serves.
const labelOtherProxy = "service.kubernetes.io/service-proxy-name"

// Name returns an object's name.
func Name(object metav1.Object) model.ObjectName {
	return model.ObjectName{Namespace: intern(object.GetNamespace()), Name: object.GetName()}
}

// intern shares the memory of names that thousands of objects repeat.
func intern(text string) string { return unique.Make(text).Value() }

// Service converts a Service.
func Service(service *corev1.Service) *model.Service {
	spec := &service.Spec
	_, otherProxy := service.Labels[labelOtherProxy]
	converted := &model.Service{
		Created:             service.CreationTimestamp.Time,
		Proxied:             !otherProxy && spec.Type != corev1.ServiceTypeExternalName && spec.ClusterIP != corev1.ClusterIPNone,
		InternalLocal:       ptr.Deref(spec.InternalTrafficPolicy, "") == corev1.ServiceInternalTrafficPolicyLocal,
		ExternalLocal:       spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal,
		HealthCheckNodePort: uint16(spec.HealthCheckNodePort),
	}
	for _, port := range spec.Ports {
		converted.Ports = append(converted.Ports, model.ServicePort{
			Name: intern(port.Name), Protocol: protocol(port.Protocol), Port: uint16(port.Port), NodePort: uint16(port.NodePort),
		})
	}
	if !converted.Proxied {
		return converted
	}
	if spec.SessionAffinity == corev1.ServiceAffinityClientIP {
		seconds := corev1.DefaultClientIPServiceAffinitySeconds
		if config := spec.SessionAffinityConfig; config != nil && config.ClientIP != nil {
			seconds = ptr.Deref(config.ClientIP.TimeoutSeconds, seconds)
		}
		converted.Affinity = time.Duration(seconds) * time.Second
	}

	var r reader
	clusterIPs := spec.ClusterIPs
	if len(clusterIPs) == 0 && spec.ClusterIP != "" {
		clusterIPs = []string{spec.ClusterIP}
	}
	converted.ClusterIPs = r.addresses("spec.clusterIPs", clusterIPs)
	converted.ExternalIPs = r.addresses("spec.externalIPs", spec.ExternalIPs)
	var ingresses []string
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		if ingress.IP != "" && ptr.Deref(ingress.IPMode, corev1.LoadBalancerIPModeVIP) == corev1.LoadBalancerIPModeVIP {
			ingresses = append(ingresses, ingress.IP)
		}
	}
	converted.LoadBalancerIPs = r.addresses("status.loadBalancer.ingress", ingresses)
	converted.SourceRanges = sourceRanges(&r, "spec.loadBalancerSourceRanges", spec.LoadBalancerSourceRanges)
	converted.Invalid = r.trouble
	return converted
}

// Slice converts an EndpointSlice. It returns nil for one that holds no IP addresses.
func Slice(slice *discoveryv1.EndpointSlice) *model.Slice {
	converted := &model.Slice{Family: model.IPv4, Endpoints: make([]model.Endpoint, 0, len(slice.Endpoints))}
	if slice.AddressType == discoveryv1.AddressTypeIPv6 {
		converted.Family = model.IPv6
	} else if slice.AddressType != discoveryv1.AddressTypeIPv4 {
		return nil
	}
	for _, port := range slice.Ports {
		if number := ptr.Deref(port.Port, 0); number > 0 && number <= 0xffff {
			converted.Ports = append(converted.Ports, model.SlicePort{
				Name: intern(ptr.Deref(port.Name, "")), Protocol: protocol(ptr.Deref(port.Protocol, "")), Port: uint16(number),
			})
		}
	}
	for i := range slice.Endpoints {
		endpoint := &slice.Endpoints[i]
		if len(endpoint.Addresses) == 0 {
			continue
		}
		// The API gives meaning to the first address only.
		if address, ok := unicast(endpoint.Addresses[0]); ok && model.FamilyOf(address) == converted.Family {
			converted.Endpoints = append(converted.Endpoints, model.Endpoint{
				Address: address, Node: model.NodeName(intern(ptr.Deref(endpoint.NodeName, ""))), Hints: hints(endpoint.Hints), State: state(endpoint.Conditions),
			})
		}
	}
	return converted
}

// SliceService names the Service that a slice belongs to.
func SliceService(slice *discoveryv1.EndpointSlice) model.ObjectName {
	return model.ObjectName{Namespace: intern(slice.Namespace), Name: slice.Labels[discoveryv1.LabelServiceName]}
}

func state(conditions discoveryv1.EndpointConditions) model.EndpointState {
	switch {
	case ptr.Deref(conditions.Ready, true):
		return model.Ready
	case ptr.Deref(conditions.Serving, true) && ptr.Deref(conditions.Terminating, false):
		return model.Terminating
	}
	return model.NotReady
}

func hints(given *discoveryv1.EndpointHints) *model.Hints {
	if given == nil {
		return nil
	}
	converted := &model.Hints{}
	for _, zone := range given.ForZones {
		converted.Zones = append(converted.Zones, intern(zone.Name))
	}
	for _, node := range given.ForNodes {
		converted.Nodes = append(converted.Nodes, model.NodeName(intern(node.Name)))
	}
	return converted
}

func protocol[Name ~string](name Name) model.Protocol {
	switch corev1.Protocol(name) {
	case corev1.ProtocolUDP:
		return model.UDP
	case corev1.ProtocolSCTP:
		return model.SCTP
	default:
		return model.TCP
	}
}

func unicast(text string) (netip.Addr, bool) {
	address, err := netip.ParseAddr(text)
	address = address.Unmap()
	return address, err == nil && address.Zone() == "" && !address.IsUnspecified() && !address.IsLoopback() && !address.IsMulticast()
}

// reader remembers the first value that it left out.
type reader struct {
	trouble string
}

func (r *reader) skip(field, text, want string) {
	if r.trouble == "" {
		r.trouble = fmt.Sprintf("%s: %.100q is not %s, and is left out", field, text, want)
	}
}

func (r *reader) addresses(field string, texts []string) []netip.Addr {
	var addresses []netip.Addr
	seen := map[netip.Addr]bool{}
	for _, text := range texts {
		if address, ok := unicast(text); !ok {
			r.skip(field, text, "a unicast address")
		} else if !seen[address] {
			addresses, seen[address] = append(addresses, address), true
		}
	}
	return addresses
}

// nobody stands in for source ranges of which none can be read, which must not mean everybody.
var nobody = netip.PrefixFrom(netip.IPv4Unspecified(), 32)

func sourceRanges[Text ~string](r *reader, field string, texts []Text) []netip.Prefix {
	ranges := prefixes(r, field, texts)
	if len(ranges) == 0 && len(texts) > 0 {
		return []netip.Prefix{nobody}
	}
	return ranges
}

func prefixes[Text ~string](r *reader, field string, texts []Text) []netip.Prefix {
	var read []netip.Prefix
	for _, text := range texts {
		if prefix, err := netip.ParsePrefix(strings.TrimSpace(string(text))); err != nil || prefix.Addr().Is4In6() {
			r.skip(field, string(text), "a CIDR")
		} else {
			read = append(read, prefix.Masked())
		}
	}
	return read
}

// Prefixes converts CIDRs that the API server has checked.
func Prefixes(texts []string) []netip.Prefix { return prefixes(&reader{}, "", texts) }
