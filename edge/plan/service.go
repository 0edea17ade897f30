package plan

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/edgelb/edgelb/edge/model"
)

// planService follows the Kubernetes Service API.
func (p *Planner) planService(result *outcome, service *model.Service) {
	if !p.config.ServiceProxy && !p.site.reachable {
		return
	}
	if service.Invalid != "" {
		result.report(model.ReasonInvalid, false, "%s", service.Invalid)
	}
	readyHere := map[model.Family]map[netip.Addr]bool{}
	for _, clusterIP := range service.ClusterIPs {
		family := model.FamilyOf(clusterIP)
		if !p.hasFamily(result, family) {
			continue
		}
		for _, port := range service.Ports {
			all := p.candidates(result.owner.ObjectName, family, namedPort(port.Name, port.Protocol))
			base := Frontend{FrontendKey: FrontendKey{clusterIP, port.Protocol, port.Port}, Owner: result.owner, Affinity: service.Affinity}
			if service.Affinity != 0 {
				base.AffinityGroup = fmt.Sprintf("%s:%d/%s", result.owner, port.Port, port.Protocol)
			}
			if port.Protocol == model.UDP {
				base.Live = addrPorts(serving(all))
			}
			p.planClusterIP(result, service, base, all)
			if !p.config.ServiceProxy {
				continue
			}
			p.planExternal(result, service, port, base, all)
			if service.HealthCheckNodePort != 0 {
				if readyHere[family] == nil {
					readyHere[family] = map[netip.Addr]bool{}
				}
				for _, c := range p.local(all) {
					if c.state == model.Ready {
						readyHere[family][c.Addr()] = true
					}
				}
				result.healthPort = HealthPort{service.HealthCheckNodePort, max(len(readyHere[model.IPv4]), len(readyHere[model.IPv6]))}
			}
		}
	}
}

func (p *Planner) hasFamily(result *outcome, family model.Family) bool {
	has := slices.Contains(p.config.Families, family)
	if !has {
		// No pod of that family can run here, so only an edge holds an EdgeService up.
		blocking := p.site.edge || result.owner.Kind == model.KindService
		if gap, found := p.config.Lacks.Of(family, model.FeatureFamily); found {
			result.report(model.ReasonFamilyMissing, blocking, "node %s: %s; %s", p.config.Node, gap, model.Fix("provide that and restart the agent"))
		} else {
			result.report(model.ReasonFamilyMissing, blocking, "the kernel of node %s has no %s; %s", p.config.Node, family, model.Fix("enable it there"))
		}
	}
	return has
}

func (p *Planner) planClusterIP(result *outcome, service *model.Service, frontend Frontend, all []candidate) {
	chosen := p.nearest(all)
	if service.InternalLocal {
		frontend.DropUnserved = len(chosen) > 0
		chosen = fittest(p.local(all))
	}
	frontend.Exclusive = true
	frontend.Outside = p.pick(SourceCluster, chosen, nil)

	// A Service that is kept to its node is not offered outside the cluster.
	offered := p.site.reachable && covers(p.serviceRanges, frontend.Address)
	if cause := p.tunnelLacks(model.FamilyOf(frontend.Address)); offered && cause != nil {
		result.report(model.ReasonFamilyMissing, false, "node %s cannot keep the addresses of outside clients: %s", p.config.Node, cause)
	} else if offered {
		var placed []candidate
		if !service.InternalLocal {
			placed = p.onNodes(all)
		}
		p.needRoutes(result, placed)
		frontend.Hosted = addrPorts(p.local(placed))
		if p.site.exposed {
			p.needProbes(result, placed)
			frontend.Announced = true
			frontend.Inside, frontend.Outside = frontend.Outside, p.pick(SourceSteer, fittest(p.alive(placed)), nil)
		}
	}
	if p.config.ServiceProxy || frontend.Announced || len(frontend.Hosted) > 0 {
		result.claims = append(result.claims, claim{Frontend: &frontend, created: service.Created.Unix(), rank: rankClusterIP})
	}
}

func (p *Planner) planExternal(result *outcome, service *model.Service, port model.ServicePort, base Frontend, all []candidate) {
	if port.NodePort == 0 && len(service.ExternalIPs) == 0 && len(service.LoadBalancerIPs) == 0 {
		return
	}
	anywhere := p.nearest(all)
	base.Outside = p.pick(SourceMasquerade, anywhere, nil)
	if service.ExternalLocal {
		base.Inside = p.pick(SourceCluster, anywhere, nil)
		base.Outside = p.pick(SourceKeep, fittest(p.local(all)), nil)
		base.DropUnserved = len(anywhere) > 0
	}
	family := model.FamilyOf(base.Address)
	add := func(addresses []netip.Addr, number uint16, rank rank) {
		for _, address := range addresses {
			if model.FamilyOf(address) != family {
				continue
			}
			frontend := base
			frontend.Address, frontend.Port = address, number
			if rank == rankLoadBalancer {
				p.restrict(&frontend, service.SourceRanges)
			}
			result.claims = append(result.claims, claim{Frontend: &frontend, created: service.Created.Unix(), rank: rank})
		}
	}
	if port.NodePort != 0 {
		add(p.site.nodePorts, port.NodePort, rankNodePort)
	}
	add(service.LoadBalancerIPs, port.Port, rankLoadBalancer)
	add(service.ExternalIPs, port.Port, rankExternalIP)
}

// restrict applies source ranges. Ranges of one family only leave the other closed.
func (p *Planner) restrict(frontend *Frontend, ranges []netip.Prefix) {
	if len(ranges) == 0 {
		return
	}
	family := model.FamilyOf(frontend.Address)
	ranges = PrefixesOf(ranges, family)
	// A node that holds the address itself sends from it.
	if covers(ranges, ofFamily(p.site.addresses, family)) {
		ranges = append(ranges, HostPrefix(frontend.Address))
	}
	frontend.Restricted, frontend.SourceRanges = true, Disjoint(ranges)
}
