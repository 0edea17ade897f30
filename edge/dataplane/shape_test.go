package dataplane_test

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// shape describes one dual-stack UDP or TCP service by its sizes.
type shape struct {
	protocol model.Protocol
	ports    int
	// shift is added to each port number.
	shift    uint16
	backends []backend
	// sourceRanges counts the allowed ranges of each family. The first holds client(0) to client(255).
	sourceRanges int
	// highestSources adds a range that ends with the family's last address.
	highestSources bool
	affinity       time.Duration
	mode           model.Mode
	limits         model.Limits
	// clusterIP makes it a plain Service of the first backend.
	clusterIP, portRanges, stateless bool
}

// backend has the pods first to first+pods-1, all on the worker. They serve port n at targetPort+n.
type backend struct {
	weight      uint32
	first, pods int
	targetPort  uint16
}

func evenly(pods int) []backend { return []backend{{1, 0, pods, 8000}} }

const (
	theEdge   model.NodeName = "edge"
	theWorker model.NodeName = "worker"
	hashSeed                 = 7
)

var (
	bothFamilies = []model.Family{model.IPv4, model.IPv6}
	theOwner     = model.Owner{Kind: model.KindEdgeService, ObjectName: objectName(0)}
)

func numbered(family model.Family, network, n int) netip.Addr {
	if family == model.IPv4 {
		return netip.AddrFrom4([4]byte{10, byte(network), byte(n >> 8), byte(n)})
	}
	return netip.AddrFrom16([16]byte{0: 0xfd, 3: byte(network), 14: byte(n >> 8), 15: byte(n)})
}

func pod(family model.Family, n int) netip.Addr    { return numbered(family, 244, 1+n) }
func client(family model.Family, n int) netip.Addr { return numbered(family, 9, n) }

func servicePort(family model.Family, n int) netip.AddrPort {
	return netip.AddrPortFrom(numbered(family, 200, 1), uint16(1001+50*n))
}

func (b backend) endpoint(family model.Family, n, port int) netip.AddrPort {
	return netip.AddrPortFrom(pod(family, b.first+n), b.targetPort+uint16(port))
}

// emptyPlanner returns the planner of a node in a cluster of one edge and one worker.
func emptyPlanner(node model.NodeName, dataplane model.Dataplane) *plan.Planner {
	marks, _ := model.NewMarks(model.DefaultMarkMask, model.DefaultMasqueradeBit)
	p := plan.New(model.Config{
		Node: node, Dataplane: dataplane, Families: bothFamilies, Marks: marks, HashSeed: hashSeed, ServiceProxy: true, TunnelPort: 8479,
	})
	p.SetMachine(model.Machine{UplinkMTU: 1500})
	p.SetNode(theEdge, &model.Node{ID: 1, Addresses: addresses(0, 1, 1), PodRanges: subnets(243, 0)})
	p.SetNode(theWorker, &model.Node{Addresses: addresses(0, 2, 1), PodRanges: []netip.Prefix{
		netip.PrefixFrom(numbered(model.IPv4, 244, 0), 16), netip.PrefixFrom(numbered(model.IPv6, 244, 0), 112),
	}})
	p.Update()
	return p
}

// set gives the planner the service, in place of any other shape with as many backends.
func (s shape) set(p *plan.Planner) plan.RulesChange {
	service := &model.EdgeService{Mode: s.mode, Affinity: s.affinity, Stateless: s.stateless, Limits: s.limits}
	for _, family := range bothFamilies {
		service.Addresses = append(service.Addresses, model.Allocation{Address: servicePort(family, 0).Addr()})
		for n := range s.sourceRanges {
			first := numbered(family, 9+n/128, 512*(n%128))
			service.SourceRanges = append(service.SourceRanges, netip.PrefixFrom(first, first.BitLen()-8))
		}
	}
	if s.highestSources {
		service.SourceRanges = append(service.SourceRanges, netip.MustParsePrefix("224.0.0.0/3"), netip.MustParsePrefix("ff00::/8"))
	}
	var ports []model.ServicePort
	for n := range s.ports {
		port := model.PortRange{Protocol: s.protocol, Port: servicePort(model.IPv4, n).Port() + s.shift}
		if s.portRanges {
			port.EndPort = port.Port + 41
		}
		service.Ports = append(service.Ports, model.EdgePort{PortRange: port})
		ports = append(ports, model.ServicePort{Name: fmt.Sprint(n), Protocol: s.protocol, Port: port.Port})
	}
	for i, b := range s.backends {
		name, backing := objectName(i), &model.Service{Ports: ports}
		if s.clusterIP {
			backing.Proxied, backing.Affinity = true, s.affinity
			backing.ClusterIPs = []netip.Addr{service.Addresses[0].Address, service.Addresses[1].Address}
		}
		p.SetService(name, backing)
		service.Backends = append(service.Backends, model.Backend{Service: name.Name, Weight: b.weight})
		for _, family := range bothFamilies {
			slice := &model.Slice{Family: family}
			for n, port := range ports {
				slice.Ports = append(slice.Ports, model.SlicePort{Name: port.Name, Protocol: s.protocol, Port: b.endpoint(family, 0, n).Port()})
			}
			for n := range b.pods {
				slice.Endpoints = append(slice.Endpoints, model.Endpoint{Address: b.endpoint(family, n, 0).Addr(), Node: theWorker, State: model.Ready})
			}
			p.SetSlice(name, family.String(), slice)
		}
	}
	if !s.clusterIP {
		p.SetEdgeService(theOwner, service)
	}
	return p.Update().Rules
}
