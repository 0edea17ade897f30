package plan_test

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// A claimant asks for TCP ports of vip.
type claimant func(p *plan.Planner, object model.ObjectName, created time.Time)

func edgePorts(first, last uint16) claimant {
	return func(p *plan.Planner, object model.ObjectName, created time.Time) {
		p.SetEdgeService(model.Owner{Kind: model.KindEdgeService, ObjectName: object}, edgeService(func(s *model.EdgeService) {
			s.Created, s.Ports = created, []model.EdgePort{{PortRange: model.PortRange{Protocol: model.TCP, Port: first, EndPort: last}}}
		}))
	}
}

func externalIP(protocol model.Protocol, port uint16) claimant {
	return func(p *plan.Planner, object model.ObjectName, created time.Time) {
		s := service()
		s.Created, s.ExternalIPs, s.Ports = created, []netip.Addr{vip}, []model.ServicePort{{Protocol: protocol, Port: port}}
		p.SetService(object, s)
	}
}

func holders(p *plan.Planner) string {
	p.Update()
	var all []string
	for key, f := range p.Plan().Rules.Frontends {
		if key.Address == vip {
			all = append(all, f.Owner.Name)
		}
	}
	slices.Sort(all)
	return strings.Join(all, " ")
}

func TestRankDecidesAcrossPortRanges(t *testing.T) {
	wide := edgePorts(10000, 20000)
	for title, row := range map[string]struct {
		// The claimants are a, b and c, oldest first.
		claimants       []claimant
		holders, losers string
	}{
		"an external IP inside a range":    {[]claimant{externalIP(model.TCP, 15000), wide}, "b", "a"},
		"an external IP on its first port": {[]claimant{externalIP(model.TCP, 10000), wide}, "b", "a"},
		"an external IP on its last port":  {[]claimant{externalIP(model.TCP, 20000), wide}, "b", "a"},
		"an external IP beside it":         {[]claimant{externalIP(model.TCP, 20001), wide}, "a b", ""},
		"another protocol":                 {[]claimant{externalIP(model.UDP, 15000), wide}, "a b", ""},
		"a newer port inside a range":      {[]claimant{wide, edgePorts(15000, 0)}, "a", "b"},
		"a newer range over a port":        {[]claimant{edgePorts(15000, 0), wide}, "a", "b"},
		"a range that lost holds no port":  {[]claimant{edgePorts(9000, 10000), wide, externalIP(model.TCP, 15000)}, "a c", "b"},
		"nor does it beat a third range":   {[]claimant{edgePorts(9000, 10000), wide, edgePorts(20000, 21000)}, "a c", "b"},
		"nor does it hold its first port":  {[]claimant{edgePorts(15000, 0), wide, externalIP(model.TCP, 10000)}, "a c", "b"},
	} {
		t.Run(title, func(t *testing.T) {
			p := newPlanner("edge1")
			setBackend(p, "web", ready("worker1", 1))
			for i, claim := range row.claimants {
				claim(p, name(string(rune('a'+i))), time.Unix(int64(i), 0))
				p.Update()
			}
			expect(t, "holders", holders(p), row.holders)
			expect(t, "problems", strings.TrimSuffix(reasons(p), " AddressConflict"), row.losers)
		})
	}
}

func TestAPortIsFreeOnceItsRangeIsGone(t *testing.T) {
	p := newPlanner("edge1")
	edgePorts(10000, 20000)(p, name("web"), time.Time{})
	externalIP(model.TCP, 15000)(p, name("other"), time.Time{})
	p.Update()
	expect(t, "problems", reasons(p), "other AddressConflict")
	expect(t, "message", p.Problems()[0].Message, "203.0.113.10:15000/tcp is taken by EdgeService default/web; use another address or port")

	p.SetEdgeService(webOwner, nil)
	expect(t, "the problems changed", p.Update().Problems, true)
	expect(t, "holders", holders(p), "other")
	expect(t, "problems", reasons(p), "")
}
