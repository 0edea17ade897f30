package convert

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/controllers/loadbalancer"
	"github.com/edgelb/edgelb/edge/iprange"
	"github.com/edgelb/edgelb/edge/model"
)

var modes = map[v1alpha1.Mode]model.Mode{v1alpha1.ModeDirect: model.ModeDirect, v1alpha1.ModeMasquerade: model.ModeMasquerade}

// EdgeService converts an EdgeService with its defaults filled in. It returns nil for one with no address yet.
func EdgeService(service *v1alpha1.EdgeService) *model.EdgeService {
	spec := &service.Spec
	converted := &model.EdgeService{
		Created:      service.CreationTimestamp.Time,
		Shared:       spec.SharingKey != "" || len(service.Status.Ports) > 0,
		Mode:         modes[spec.Mode],
		OwnPodsOnly:  spec.AnnounceFrom == v1alpha1.AnnounceFromEdgesWithPods,
		SourceRanges: sourceRanges(&reader{}, "", spec.SourceRanges),
		Denied:       iprange.Sources(spec.DeniedSourceRanges),
		Stateless:    spec.ConnectionTracking == v1alpha1.ConnectionTrackingDisabled,
		HealthCheck:  healthCheck(spec.HealthCheck),
	}
	for _, allocated := range service.Status.Addresses {
		if address, ok := unicast(string(allocated.IP)); ok {
			converted.Addresses = append(converted.Addresses, model.Allocation{Address: address, Pool: intern(allocated.Pool)})
		}
	}
	if len(converted.Addresses) == 0 {
		return nil
	}
	for _, old := range service.Status.RetiringAddresses {
		if address, ok := unicast(string(old.IP)); ok {
			converted.Addresses = append(converted.Addresses, model.Allocation{Address: address, Pool: intern(old.Pool), Retiring: true})
		}
	}
	for _, backend := range spec.Backends {
		converted.Backends = append(converted.Backends, model.Backend{Service: backend.Service, Weight: uint32(ptr.Deref(backend.Weight, 1))})
	}
	for _, port := range spec.Ports {
		converted.Ports = append(converted.Ports, model.EdgePort{PortRange: portRange(port.Protocol, port.Port, port.EndPort), ServicePort: portRef(port.ServicePort)})
	}
	for _, port := range service.Status.Ports {
		converted.Granted = append(converted.Granted, portRange(port.Protocol, port.Port, port.EndPort))
	}
	if affinity := spec.SessionAffinity; affinity != nil {
		converted.Affinity = time.Duration(affinity.TimeoutSeconds) * time.Second
	}
	if limits := spec.Limits; limits != nil {
		converted.Limits = model.Limits{
			NewPerSecond: uint32(limits.NewConnectionsPerSourcePerSecond), Open: uint32(limits.ConnectionsPerSource), SYNProxy: limits.SYNProxy,
		}
	}
	return converted
}

// LoadBalancer returns the edge's side of a Service, or nil if it has none. The EdgeGrant may
// be nil. Beside an error, the result lacks only the names of its addresses' pools.
func LoadBalancer(service *corev1.Service, grant *v1alpha1.EdgeGrant, class loadbalancer.Class) (*model.EdgeService, error) {
	if !class.Serves(service) {
		return nil, nil
	}
	standIn, _ := loadbalancer.Convert(service) // the operator reports a bad annotation
	var err error
	standIn.Status, err = loadbalancer.Status(service, grant)
	converted := EdgeService(standIn)
	if converted != nil {
		converted.Shared = true
	}
	return converted, err
}

func portRange(name v1alpha1.Protocol, port, endPort int32) model.PortRange {
	return model.PortRange{Protocol: protocol(name), Port: uint16(port), EndPort: uint16(endPort)}
}

func portRef(port *intstr.IntOrString) model.PortRef {
	if port == nil {
		return model.PortRef{}
	}
	return model.PortRef{Name: port.StrVal, Number: uint16(port.IntVal)}
}

func healthCheck(check *v1alpha1.HealthCheck) *model.HealthCheck {
	if check == nil {
		return nil
	}
	converted := &model.HealthCheck{
		Port:             portRef(check.Port),
		Interval:         time.Duration(check.IntervalMilliseconds) * time.Millisecond,
		FailureThreshold: int(check.FailureThreshold),
	}
	if check.Type == v1alpha1.HealthCheckHTTP {
		converted.HTTPPath = cmp.Or(check.Path, "/")
	}
	return converted
}
