package bench

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/test/bench/report"
	"github.com/edgelb/edgelb/test/bench/wire"
	"github.com/edgelb/edgelb/test/lab"
)

// withAndWithout has an edge with default settings, and one with only the rules.
var withAndWithout = map[string]lab.FastPath{firstEdge: lab.FastPathAuto, secondEdge: lab.FastPathOff}

// otherTag marks the packets that an edge's own sink takes.
var otherTag = wire.Tag([]byte("edgelb:2"))

var aloneColumns = map[transport]map[model.Protocol]report.Metric{
	tunnel: {model.UDP: report.TunnelUDP, model.TCP: report.TunnelTCP},
	native: {model.UDP: report.NativeUDP, model.TCP: report.NativeTCP},
}

// A contender is a forwarder with the names of its rows.
type contender struct {
	forwarder
	requests, replies report.Subject
	outcome           outcome
}

// measureAlone times one node's work on the packets of open flows.
func measureAlone(t *testing.T, r *run, over transport) {
	peers := []string{kubeProxyNode}
	if *loxiLBFlag {
		peers = append(peers, loxiLBNode)
	}
	g := startRig(t, r, over, withAndWithout, peers...)
	service := g.newService(t, "pods", nil, corev1.ProtocolTCP, corev1.ProtocolUDP)
	dnat, direct := g.expose(t, "dnat", service), g.expose(t, "direct", service, "mode: Direct")
	contenders := []contender{
		{g.dnat(t, firstEdge, dnat), report.DNATRequests, report.DNATReplies, forwarded},
		{g.direct(t, firstEdge, direct), report.DirectRequests, "", forwarded},
		{g.dnat(t, secondEdge, dnat), report.OnRules(report.DNATRequests), report.OnRules(report.DNATReplies), uncounted},
		{g.direct(t, secondEdge, direct), report.OnRules(report.DirectRequests), "", uncounted},
		{g.kubeProxy(t), report.KubeProxyRequests, report.KubeProxyReplies, uncounted},
	}
	if *loxiLBFlag {
		contenders = append(contenders, contender{g.loxiLB(t), report.LoxiLBRequests, report.LoxiLBReplies, uncounted})
	}
	// A sink right behind the program leaves only the program's cost, which a whole crossing would drown in noise.
	floorEnd, edgeEnd := g.endAtUplink(t, floorNode), g.endAtUplink(t, firstEdge)

	var lanes []*lane
	for _, protocol := range []model.Protocol{model.UDP, model.TCP} {
		row := func(subject report.Subject) report.Key {
			return report.Key{Metric: aloneColumns[over][protocol], Subject: subject, Size: r.flows}
		}
		routed := g.open(t, g.plainRouting(), protocol, r.flows)
		floor := newLane(row("the floor"), floorEnd(routed.before), nil, uncounted)
		plain := newLane(row(report.PlainRouting), routed, floor, uncounted)
		lanes = append(lanes, floor, plain)
		g.requireTimedSoftIRQs(t, plain)
		if r.wants(report.PassedOn) {
			lanes = append(lanes, newLane(row(report.PassedOn), edgeEnd(routed.before), floor, uncounted))
		}
		for _, c := range contenders {
			lanes = append(lanes, g.lanesOf(t, c, protocol, r.flows, floor, row)...)
		}
	}
	prepare(t, lanes...)
	g.race(t, lanes)
}

// lanesOf opens flows, and returns a lane for each wanted direction that the contender carries.
func (g *rig) lanesOf(t *testing.T, c contender, protocol model.Protocol, flows int, floor *lane, row func(report.Subject) report.Key) []*lane {
	t.Helper()
	if !g.wants(c.requests) && (c.endpoints == nil || !g.wants(c.replies)) {
		return nil
	}
	requests := g.open(t, c.forwarder, protocol, flows)
	lanes := []*lane{newLane(row(c.requests), requests, floor, c.outcome)}
	if c.endpoints != nil {
		lanes = append(lanes, newLane(row(c.replies), requests.back(), floor, c.outcome))
	}
	return slices.DeleteFunc(lanes, func(l *lane) bool { return !g.wants(l.key.Subject) })
}

// endAtUplink gives a node a sink of its own. The function returns the crossing that takes packets there.
func (g *rig) endAtUplink(t *testing.T, node string) func([]wire.Packet) crossing {
	s := *g.stations[node]
	s.sink = newSink(t, s.Host, uplink, otherTag)
	return func(packets []wire.Packet) crossing {
		return crossing{&s, s.fromRouter, s.fromRouter, packets, packets}.edited(func(p wire.Packet) wire.Packet {
			p.Tag = otherTag
			return p
		})
	}
}

// requireTimedSoftIRQs fails on a kernel that charges no thread for received packets, where all nodes would look free.
func (g *rig) requireTimedSoftIRQs(t *testing.T, plain *lane) {
	lab.Eventually(t, "routing takes CPU time, as it does without CONFIG_IRQ_TIME_ACCOUNTING", func() error {
		check(t, g.runRound([]*lane{plain.floor, plain}))
		if floor := report.Quantile(plain.floor.times, 0.5); plain.cost() < floor/4 {
			return fmt.Errorf("it takes %.0f ns beside %.0f for injecting", plain.cost(), floor)
		}
		return nil
	})
}
