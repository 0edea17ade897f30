package plan

import (
	"slices"

	"github.com/edgelb/edgelb/edge/model"
)

func (p *Planner) portsOf(namespace string, service *model.EdgeService) []model.EdgePort {
	ports := service.Ports
	if len(ports) == 0 && len(service.Backends) > 0 {
		if first := p.services[model.ObjectName{Namespace: namespace, Name: service.Backends[0].Service}]; first != nil {
			for _, port := range first.Ports {
				ports = append(ports, model.EdgePort{PortRange: model.PortRange{Protocol: port.Protocol, Port: port.Port}})
			}
		}
	}
	if service.Shared {
		ports = granted(ports, service.Granted)
	}
	if service.Stateless {
		ports = filter(ports, func(port model.EdgePort) bool { return port.Protocol == model.UDP })
	}
	return ports
}

// granted cuts the ports down to the parts that the operator has granted.
func granted(ports []model.EdgePort, grants []model.PortRange) []model.EdgePort {
	var kept []model.EdgePort
	for _, port := range ports {
		for _, grant := range grants {
			first, last := max(port.Port, grant.Port), min(max(port.Port, port.EndPort), max(grant.Port, grant.EndPort))
			if port.Protocol != grant.Protocol || first > last {
				continue
			}
			part := port
			if port.EndPort != 0 {
				part.Port, part.EndPort = first, last
			}
			kept = append(kept, part)
		}
	}
	return kept
}

func backendName(owner model.Owner, backend model.Backend) model.ObjectName {
	return model.ObjectName{Namespace: owner.Namespace, Name: backend.Service}
}

// targetsOf returns the slices that serve a port. A range keeps the port's number, which 0 stands for.
func (j *edgeJob) targetsOf(port model.EdgePort) []targetPort {
	var targets []targetPort
	if port.EndPort != 0 {
		for slice := range j.slices {
			targets = append(targets, targetPort{slice: slice})
		}
		return targets
	}
	for backend := range j.service.Backends {
		if found, ok := findPort(j.services[backendName(j.result.owner, j.service.Backends[backend])], port); ok {
			targets = append(targets, j.byName[portName{backend, found.Name, port.Protocol}]...)
		}
	}
	return targets
}

func findPort(service *model.Service, port model.EdgePort) (model.ServicePort, bool) {
	if service == nil {
		return model.ServicePort{}, false
	}
	want := port.ServicePort
	if want == (model.PortRef{}) {
		want.Number = port.Port
	}
	at := slices.IndexFunc(service.Ports, func(p model.ServicePort) bool {
		return p.Protocol == port.Protocol && (p.Port == want.Number || want.Name != "" && p.Name == want.Name)
	})
	if at < 0 {
		return model.ServicePort{}, false
	}
	return service.Ports[at], true
}
