package agent

import (
	"net/netip"
	"testing"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/edge"
	"github.com/edgelb/edgelb/edge/announce/bgp"
)

func TestOtherEdgesLearnWhichRangesAreAnnounced(t *testing.T) {
	cidr, host := netip.MustParsePrefix("10.96.0.0/16"), netip.MustParsePrefix("203.0.113.1/32")
	reported := func(state bgp.State, routes ...netip.Prefix) v1alpha1.EdgeNodeStatus {
		return apiStatus(v1alpha1.EdgeNodeStatus{}, edge.Status{Edge: true, Sessions: []bgp.SessionStatus{{State: state, Routes: routes}}}, nil)
	}
	older := reported(bgp.Established, host)
	older.AnnouncedRanges = nil
	for name, row := range map[string]struct {
		status v1alpha1.EdgeNodeStatus
		want   bool
	}{
		"the range":                   {reported(bgp.Established, cidr, host), true},
		"a host route only":           {reported(bgp.Established, host), false},
		"a session that is down":      {reported(bgp.Connecting, cidr), false},
		"an older agent with a route": {older, true},
		"an older agent with none":    {v1alpha1.EdgeNodeStatus{}, false},
	} {
		if got := announcedRanges(&row.status).ContainsPrefix(cidr); got != row.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
