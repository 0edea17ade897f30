package replica

import (
	"maps"
	"net/netip"
	"testing"
	"time"

	"github.com/edgelb/edgelb/edge/conntrack"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

func TestDropStale(t *testing.T) {
	n := newNodes(t, 1)[0]
	at := netip.MustParseAddrPort
	frontend := func(protocol model.Protocol, port uint16) plan.FrontendKey {
		return plan.FrontendKey{Address: service.Addr(), Protocol: protocol, Port: port}
	}
	current := []conntrack.Current{
		{FrontendKey: frontend(model.UDP, 80), Endpoints: []netip.AddrPort{pod}},
		{FrontendKey: frontend(model.TCP, 80), Endpoints: []netip.AddrPort{pod}},
		{FrontendKey: frontend(model.SCTP, 80)},
		{FrontendKey: frontend(model.UDP, 1000), EndPort: 2000, Endpoints: []netip.AddrPort{netip.AddrPortFrom(pod.Addr(), 0)}},
	}
	rows := []struct {
		name            string
		protocol        model.Protocol
		to, endpoint    netip.AddrPort
		answered, stale bool
	}{
		{"UDP to an endpoint that stayed", model.UDP, service, pod, true, false},
		{"UDP to one that left", model.UDP, service, otherPod, true, true},
		{"UDP to an old port", model.UDP, service, at("10.244.0.1:9090"), true, true},
		{"UDP from before the rules", model.UDP, service, service, false, true},
		{"UDP to another service", model.UDP, privateService, otherPod, true, false},
		{"a range's endpoint", model.UDP, at("203.0.113.1:1500"), at("10.244.0.1:1500"), true, false},
		{"a range's old endpoint", model.UDP, at("203.0.113.1:2000"), at("10.244.0.2:2000"), true, true},
		{"beside a range", model.UDP, at("203.0.113.1:2001"), at("10.244.0.2:2001"), true, false},
		{"TCP, open", model.TCP, service, otherPod, true, false},
		{"TCP, never answered", model.TCP, service, otherPod, false, true},
		{"TCP, waiting for a current endpoint", model.TCP, service, pod, false, false},
		{"SCTP, open", model.SCTP, service, otherPod, true, false},
		{"SCTP, never answered", model.SCTP, service, otherPod, false, true},
	}
	keys, wantDeleted := make([]conntrack.Tuple, len(rows)), 0
	for i, row := range rows {
		from := netip.AddrPortFrom(client, uint16(1000+i))
		keys[i] = conntrack.Tuple{Protocol: row.protocol, Source: from, Destination: row.to}
		e := &conntrack.Entry{
			Original: keys[i], Reply: conntrack.Tuple{Protocol: row.protocol, Source: row.endpoint, Destination: from},
			Timeout: time.Hour, State: conntrack.SynSent,
		}
		if row.answered {
			e.Status, e.State = conntrack.SeenReply, conntrack.Established
		}
		if n.create(e); row.stale {
			wantDeleted++
		}
	}

	var deleted int
	n.must(n.Do(func() (err error) {
		deleted, err = conntrack.DropStale(func() []conntrack.Current { return current })
		return err
	}))

	if deleted != wantDeleted {
		t.Errorf("deleted %d entries, want %d", deleted, wantDeleted)
	}
	for i, row := range rows {
		if gone := n.entry(keys[i]) == nil; gone != row.stale {
			t.Errorf("%s: deleted = %t", row.name, gone)
		}
	}
}

func TestPodsInUseAndCleanup(t *testing.T) {
	n := newNodes(t, 1)[0]
	podOf := func(i int) netip.Addr { return netip.AddrFrom4([4]byte{10, 244, 0, byte(i + 1)}) }
	var keys []conntrack.Tuple
	for i, mark := range []uint32{testMarks.Steer() | 0xff00, testMarks.Return(2), testMarks.Steer(), testMarks.Keep(), testMarks.Masquerade, 0} {
		key := conntrack.Tuple{Protocol: model.TCP, Source: netip.AddrPortFrom(client, uint16(1000+i)), Destination: service}
		e := copyOf(flowTo(netip.AddrPortFrom(podOf(i), 80), model.TCP, key.Source.Port(), time.Hour), testMarks)
		if e.Mark = mark; i == 2 {
			e.State = conntrack.TimeWait
		}
		n.create(e)
		keys = append(keys, key)
	}

	var pods map[netip.Addr]bool
	n.must(n.Do(func() (err error) { pods, err = PodsInUse(testMarks); return err }))
	if want := map[netip.Addr]bool{podOf(0): true, podOf(1): true}; !maps.Equal(pods, want) {
		t.Errorf("pods in use are %v, want %v", pods, want)
	}

	n.must(n.Do(func() error { _, err := Cleanup(testMarks); return err }))
	for i, key := range keys {
		if gone := n.entry(key) == nil; gone != (i == 0 || i == 2) {
			t.Errorf("entry %d: deleted = %t", i, gone)
		}
	}
}
