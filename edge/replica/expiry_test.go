package replica

import (
	"net/netip"
	"testing"
	"time"

	"github.com/edgelb/edgelb/edge/conntrack"
	"github.com/edgelb/edgelb/edge/model"
)

// A secondary entry without its copy lets a request through to the pod, and nothing takes the reply.
func TestAUDPSecondaryEntryEndsWithItsCopy(t *testing.T) {
	for name, tc := range map[string]struct {
		via   int
		pause time.Duration
	}{
		"through the pod's edge":                     {0, 0},
		"through another edge":                       {1, 0},
		"through the pod's edge, with a late packet": {0, simUDPTimeout - 2*time.Second},
		"through another edge, with a late packet":   {1, simUDPTimeout - 2*time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSim(t, 1, simOptions{})
			s.run(minScan/2, tickInterval, false)
			host := s.nodes[0]
			c := &simConn{
				key: conntrack.Tuple{Protocol: model.UDP, Source: netip.AddrPortFrom(client, 1000), Destination: service},
				pod: host, via: s.nodes[tc.via], ended: "silent",
			}
			s.begin(c)
			s.run(tc.pause, tickInterval, false)
			s.send(c, data, data)
			s.run(2*slack, tickInterval, false)

			var secondaryEnd, copyEnd time.Duration
			for s.now < 4*simUDPTimeout {
				for _, e := range host.kernel.all() {
					if end := min(e.deadline, s.now+tickInterval); isSecondary(&e.Entry) {
						secondaryEnd = end
					} else {
						copyEnd = end
					}
				}
				s.run(tickInterval, tickInterval, false)
			}
			if s.failure != "" {
				t.Fatal(s.failure)
			}
			if earliest := c.lastSpoke + simUDPTimeout - time.Second; secondaryEnd < earliest || secondaryEnd > copyEnd {
				t.Errorf("the secondary entry ended at %v, want between %v and its copy's end at %v", secondaryEnd, earliest, copyEnd)
			}
		})
	}
}
