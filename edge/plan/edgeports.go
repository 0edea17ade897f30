package plan

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/edgelb/edgelb/edge/model"
)

func (j *edgeJob) ports() []model.EdgePort {
	ports := j.service.Ports
	if len(ports) == 0 && len(j.service.Backends) > 0 {
		if first := j.services[j.backendName(0)]; first != nil {
			for _, port := range first.Ports {
				ports = append(ports, model.EdgePort{PortRange: model.PortRange{Protocol: port.Protocol, Port: port.Port}})
			}
		}
	}
	if j.service.Shared {
		ports = granted(ports, j.service.Granted)
	}
	if j.service.Stateless {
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

func (j *edgeJob) backendName(index int) model.ObjectName {
	return model.ObjectName{Namespace: j.result.owner.Namespace, Name: j.service.Backends[index].Service}
}

// portCandidates returns the endpoints of all backends, in address order.
func (j *edgeJob) portCandidates(port model.EdgePort) []candidate {
	var all []candidate
	family := model.FamilyOf(j.use.address)
	for index := range j.service.Backends {
		name := j.backendName(index)
		service := j.services[name]
		if service == nil {
			continue
		}
		target := func(*model.Slice) (uint16, bool) { return 0, true }
		if port.EndPort == 0 {
			servicePort, found := findPort(service, port)
			if !found {
				continue
			}
			target = namedPort(servicePort.Name, port.Protocol)
		}
		found := j.candidates(name, family, target)
		checkPorts := j.checkPorts(name, family)
		for i := range found {
			found[i].backend = index
			found[i].check = j.checkFor(found[i], checkPorts)
		}
		all = append(all, found...)
	}
	slices.SortStableFunc(all, func(a, b candidate) int { return a.Compare(b.AddrPort) })
	return all
}

func findPort(service *model.Service, port model.EdgePort) (model.ServicePort, bool) {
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

// checkPorts returns each endpoint's port for a check that gives no number:
// the named one, or else the one behind the first TCP port.
func (j *edgeJob) checkPorts(backend model.ObjectName, family model.Family) map[netip.Addr]uint16 {
	check := j.service.HealthCheck
	if check == nil || check.Port.Number != 0 {
		return nil
	}
	name := check.Port.Name
	if name == "" {
		ports := filter(j.ports(), func(p model.EdgePort) bool { return p.Protocol == model.TCP })
		if len(ports) == 0 {
			return nil
		}
		first, found := findPort(j.services[backend], ports[0])
		if !found {
			return nil
		}
		name = first.Name
	}
	numbers := map[netip.Addr]uint16{}
	for _, c := range j.candidates(backend, family, namedPort(name, model.TCP)) {
		numbers[c.Addr()] = c.Port()
	}
	return numbers
}

func (j *edgeJob) checkFor(c candidate, ports map[netip.Addr]uint16) model.Check {
	check := j.service.HealthCheck
	if check == nil {
		return model.Check{}
	}
	number := cmp.Or(check.Port.Number, ports[c.Addr()])
	if number == 0 {
		if j.serves {
			j.result.report(model.ReasonNoCheckPort, false, "endpoints go unchecked: %s",
				model.Fix("set healthCheck.port to a number, or to the name of a TCP port of the Service"))
		}
		return model.Check{}
	}
	return model.Check{Target: netip.AddrPortFrom(c.Addr(), number), HTTPPath: check.HTTPPath, Interval: check.Interval, FailureThreshold: check.FailureThreshold}
}
