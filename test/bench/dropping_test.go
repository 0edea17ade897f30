package bench

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/test/bench/report"
	"github.com/edgelb/edgelb/test/bench/wire"
	"github.com/edgelb/edgelb/test/lab"
)

// deniedRange holds the denied prefixes, with gaps so that they do not merge.
var deniedRange = netip.MustParsePrefix("172.16.0.0/12")

// measureDropping times a flood with one source in each denied prefix.
func measureDropping(t *testing.T, r *run) {
	g := startRig(t, r, tunnel, withAndWithout)
	var sources []netip.Addr
	var prefixes []string
	for i := range r.flows {
		sources = append(sources, nth(deniedRange, i<<9+1))
		prefixes = append(prefixes, netip.PrefixFrom(sources[i], 24).Masked().String())
	}
	list := strings.Join(prefixes, ", ")
	target := g.expose(t, "guarded", g.newService(t, "pods", nil, corev1.ProtocolTCP, corev1.ProtocolUDP), "deniedSourceRanges: ["+list+"]")
	g.stations[plainNode].NFT(t, fmt.Sprintf(`table ip peer {
		set denied { type ipv4_addr; flags interval; elements = { %s }; }
		chain prerouting { type filter hook prerouting priority raw; ip saddr @denied drop; }
	}`, list))
	check(t, wire.Discard(g.lab.Host(floorNode), uplink))

	contenders := slices.DeleteFunc([]contender{
		{forwarder: g.dnat(t, firstEdge, target), requests: report.Denied, outcome: denied},
		{forwarder: g.dnat(t, secondEdge, target), requests: report.OnRules(report.Denied)},
		{forwarder: g.plainRouting(), requests: report.RawDrop},
	}, func(c contender) bool { return !r.wants(c.requests) })
	var lanes []*lane
	for protocol, metric := range map[model.Protocol]report.Metric{model.UDP: report.DroppedUDP, model.TCP: report.DroppedTCP} {
		flood := func(s *station, to netip.AddrPort) crossing {
			return crossing{station: s, in: s.fromRouter, before: mapped(sources, func(source netip.Addr) wire.Packet {
				return wire.Packet{From: lab.At(source, 10_000), To: to, Protocol: protocol, Tag: rigTag, Bare: protocol == model.TCP, Flags: lab.SYN}
			})}
		}
		floor := newLane(report.Key{Metric: metric, Subject: "the floor"}, flood(g.stations[floorNode], target), nil, uncounted)
		lanes = append(lanes, floor)
		for _, c := range contenders {
			g.awaitService(t, c.forwarder) // Other sources get through, so it is the list that stops these.
			key := report.Key{Metric: metric, Subject: c.requests, Size: len(prefixes)}
			lanes = append(lanes, newLane(key, flood(c.station, c.targets[0]), floor, c.outcome))
		}
	}
	prepare(t, lanes...)
	g.race(t, lanes)
}
