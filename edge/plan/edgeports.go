package plan

import (
	"net/netip"
	"slices"
)

func (j *edgeJob) ports() []EdgePort {
	ports := j.service.Ports
	if len(ports) == 0 && len(j.service.Backends) > 0 {
		if first := j.services[j.backendName(0)]; first != nil {
			for _, port := range first.Ports {
				ports = append(ports, EdgePort{PortRange: PortRange{Protocol: port.Protocol, Port: port.Port}})
			}
		}
	}
	if j.service.Shared {
		ports = filter(ports, func(port EdgePort) bool { return slices.ContainsFunc(j.service.Granted, port.within) })
	}
	if j.service.Stateless {
		ports = filter(ports, func(port EdgePort) bool { return port.Protocol == UDP })
	}
	return ports
}

func (r PortRange) within(outer PortRange) bool {
	return r.Protocol == outer.Protocol && outer.Port <= r.Port && max(r.Port, r.EndPort) <= max(outer.Port, outer.EndPort)
}

func (j *edgeJob) backendName(index int) ObjectName {
	return ObjectName{j.result.owner.Namespace, j.service.Backends[index].Service}
}

// portCandidates returns the endpoints of all backends, in address order.
func (j *edgeJob) portCandidates(port EdgePort) []candidate {
	var all []candidate
	family := FamilyOf(j.use.address)
	for index := range j.service.Backends {
		name := j.backendName(index)
		service := j.services[name]
		if service == nil {
			continue
		}
		target := func(*Slice) (uint16, bool) { return 0, true }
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
			found[i].check = j.checkFor(found[i], port, checkPorts)
		}
		all = append(all, found...)
	}
	slices.SortStableFunc(all, func(a, b candidate) int { return a.Compare(b.AddrPort) })
	return all
}

func findPort(service *Service, port EdgePort) (ServicePort, bool) {
	want := port.ServicePort
	if want == (PortRef{}) {
		want.Number = port.Port
	}
	at := slices.IndexFunc(service.Ports, func(p ServicePort) bool {
		return p.Protocol == port.Protocol && (p.Port == want.Number || want.Name != "" && p.Name == want.Name)
	})
	if at < 0 {
		return ServicePort{}, false
	}
	return service.Ports[at], true
}

// checkPorts resolves a named health-check port for each endpoint.
func (j *edgeJob) checkPorts(service ObjectName, family Family) map[netip.Addr]uint16 {
	check := j.service.HealthCheck
	if check == nil || check.Port.Name == "" {
		return nil
	}
	ports := map[netip.Addr]uint16{}
	for _, c := range j.candidates(service, family, namedPort(check.Port.Name, TCP)) {
		ports[c.Addr()] = c.Port()
	}
	return ports
}

func (j *edgeJob) checkFor(c candidate, port EdgePort, named map[netip.Addr]uint16) Check {
	check := j.service.HealthCheck
	if check == nil {
		return Check{}
	}
	number := check.Port.Number
	switch {
	case check.Port.Name != "":
		number = named[c.Addr()]
	case number == 0 && port.Protocol == TCP:
		number = c.Port()
	}
	if number == 0 {
		if j.serves {
			j.result.report(ReasonNoCheckPort, false,
				"endpoints of port %d/%s go unchecked: set healthCheck.port to a number, or to the name of a TCP port of the Service", port.Port, port.Protocol)
		}
		return Check{}
	}
	return Check{netip.AddrPortFrom(c.Addr(), number), check.HTTPPath, check.Interval, check.FailureThreshold}
}
