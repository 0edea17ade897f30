package fastpath

import (
	"maps"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/edgelb/edgelb/edge/conntrack"
	"github.com/edgelb/edgelb/edge/dataplane"
	"github.com/edgelb/edgelb/edge/fastpath/bpf"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

func patched(frame []byte, at int, bytes ...byte) []byte {
	frame = slices.Clone(frame)
	copy(frame[at:], bytes)
	return frame
}

func TestPackets(t *testing.T) {
	eachScene(t, func(s *scene) {
		eachKind(func(name string, hook Mode, f family, protocol model.Protocol) {
			c, direct, ranged := s.open(f, protocol, f.dnat, 80), s.open(f, protocol, f.direct, 80), s.open(f, protocol, f.dnat, 1999)
			request := func(edit func(*segment)) []byte { return s.fromRouter(c.request.with(edit)) }
			fill := func(extra int) func(*segment) {
				mtu := s.rules.Host.Tunnel.MTU
				if s.native {
					mtu = 1500
				}
				return func(p *segment) { p.payload = nil; p.payload = make([]byte, mtu-len(p.bytes())+extra) }
			}
			stranger := func(p *segment) { p.from = netip.AddrPortFrom(f.client, 9) }
			denied := func(p *segment) { p.from, p.flags = netip.AddrPortFrom(f.denied, 9), syn }
			type row struct {
				what string
				in   []byte
				want verdict
				out  []byte
			}
			rows := []row{
				{"a request", s.fromRouter(c.request), sends, s.toWorker(c.delivered)},
				{"a reply", s.fromWorker(c.reply), sends, s.toRouter(c.answered)},
				{"a Direct packet", s.fromRouter(direct.request), sends, s.toWorker(direct.delivered)},
				{"a request to a range", s.fromRouter(ranged.request), sends, s.toWorker(ranged.delivered)},
				{"a reply from a range", s.fromWorker(ranged.reply), sends, s.toRouter(ranged.answered)},
				{"the largest request", request(fill(0)), sends, s.toWorker(c.delivered.with(fill(0)))},
				{"a larger one", request(fill(1)), passes, nil},
				{"a new flow", request(stranger), passes, nil},
				{"a new Direct flow", s.fromRouter(direct.request.with(stranger)), passes, nil},
				{"a reply of no flow", s.fromWorker(c.reply.with(func(p *segment) { p.to = netip.AddrPortFrom(f.client, 9) })), passes, nil},
				{"a reply from the router", s.fromRouter(c.reply), passes, nil},
				{"a request from the worker", s.fromWorker(c.request), passes, nil},
				{"its last hop", request(func(p *segment) { p.ttl = 1 }), passes, nil},
				{"another host's frame", patched(s.fromRouter(c.request), 5, 9), passes, nil},
				{"a packet to another address", request(func(p *segment) { p.to = netip.AddrPortFrom(f.pod(), 80) }), passes, nil},
				{"a truncated packet", s.fromRouter(c.request)[:len(s.fromRouter(c.request))-1], passes, nil},
				{"a closed port", request(func(p *segment) { p.to = netip.AddrPortFrom(f.dnat, 2000) }), passes, nil},
				{"a denied source", request(denied), drops, nil},
				{"a denied Direct source", s.fromRouter(direct.request.with(denied)), drops, nil},
			}
			if protocol == model.TCP {
				for what, flags := range map[string]uint8{"a SYN": syn, "a SYN-ACK": syn | ack, "a FIN": fin | ack, "a reset": rst, "no flags": 0} {
					rows = append(rows, row{what, request(func(p *segment) { p.flags = flags }), passes, nil},
						row{what + " from the pod", s.fromWorker(c.reply.with(func(p *segment) { p.flags = flags })), passes, nil})
				}
			}
			if f.dnat.Is4() {
				fragment := patched(s.fromRouter(c.request), ethernetSize+6, 0x20)
				seal(fragment[ethernetSize:])
				rows = append(rows, row{"a fragment", fragment, passes, nil}, row{"a bad header checksum", patched(s.fromRouter(c.request), ethernetSize+4, 1), passes, nil})
			}
			if bare := func(p *segment) { p.noChecksum = true }; protocol == model.UDP && f.dnat.Is4() {
				rows = append(rows, row{"no checksum", s.fromWorker(c.reply.with(bare)), sends, s.toRouter(c.answered.with(bare))})
			}
			if s.underlay.edge.Is4() {
				rows = append(rows, row{"padding", append(s.fromRouter(c.request), 0, 0, 0), sends, s.toWorker(c.delivered)})
			}
			if inner := frame(edgeName.MAC(), workerName.MAC(), c.reply.bytes()); !s.native {
				outer := tunnelled(s.underlay.worker, s.underlay.edge, inner)
				rows = append(rows,
					row{"a tunnel from no node", s.fromRouter(tunnelled(s.underlay.router, s.underlay.edge, inner)), passes, nil},
					row{"another VNI", s.fromRouter(outer.with(func(p *segment) { p.payload = patched(p.payload, 4, 1) })), passes, nil},
					row{"congestion in the underlay", s.fromRouter(outer.with(func(p *segment) { p.tos = 3 })), passes, nil},
					row{"a native frame", inner, passes, nil})
			}
			for _, r := range rows {
				s.expect(name+": "+r.what, s.run(hook, r.in), r.want, r.out)
			}
		})
	})
}

func TestMergedSegments(t *testing.T) {
	eachScene(t, func(s *scene) {
		for _, f := range families {
			c, uplink := s.open(f, model.TCP, f.dnat, 80), uint32(s.uplink.Attrs().Index)
			large := func(p *segment) { p.payload = make([]byte, 3000) }
			request, reply := s.fromRouter(c.request.with(large)), c.reply.with(large)
			want := map[bool]verdict{true: sends, false: passes}
			if s.native { // in a test run the kernel does not know these for TCP's, and will not grow them
				s.expect("a request", s.runTC(s.loaded.EdgelbTc, skb{Ifindex: uplink, GSOSize: 1300}, request), sends, s.toWorker(c.delivered.with(large)))
				s.expect("one whose segments are too large", s.runTC(s.loaded.EdgelbTc, skb{Ifindex: uplink, GSOSize: 1470}, request), passes)
			}
			s.expect("a reply on the uplink", s.runTC(s.loaded.EdgelbTc, skb{Ifindex: uplink, GSOSize: 1300}, s.fromWorker(reply)), want[s.native], s.toRouter(c.answered.with(large)))
			inner := frame(edgeName.MAC(), workerName.MAC(), reply.bytes())
			s.expect("a reply behind the tunnel", s.runTC(s.loaded.EdgelbMerged, skb{GSOSize: 1300}, inner), sends, s.toRouter(c.answered.with(large)))
		}
	})
}

func TestConntrack(t *testing.T) {
	t.Parallel()
	s, f := newScene(t, transports[0]), families[0]
	s.edge.Run(t, "", "sysctl", "-w", "net.netfilter.nf_conntrack_tcp_timeout_established=7000", "net.netfilter.nf_conntrack_udp_timeout_stream=900")
	s.sync()
	for _, hook := range []Mode{TC, XDP} {
		for protocol, want := range map[model.Protocol]time.Duration{model.TCP: 7000 * time.Second, model.UDP: 900 * time.Second} {
			c := s.open(f, protocol, f.dnat, 80)
			s.update(c, conntrack.Update{Timeout: 100 * time.Second})
			s.expect("a request", s.run(hook, s.fromRouter(c.request)), sends, s.toWorker(c.delivered))
			if got := s.entry(c, new(conntrack.Batch)).Timeout; got > want || got < want-time.Minute {
				t.Errorf("%s renews %s for %s, want %s", hook, protocol, got, want)
			}
		}
		strict, closing := s.begin(f, model.TCP, f.dnat, 80), s.open(f, model.TCP, f.dnat, 80)
		s.update(strict, conntrack.Update{Flags: [2]conntrack.TCPFlags{conntrack.Liberal, 0}})
		s.expect("a flow that is strict one way", s.run(hook, s.fromRouter(strict.request)), passes)
		s.update(closing, conntrack.Update{State: conntrack.FinWait})
		s.expect("a closing flow", s.run(hook, s.fromRouter(closing.request)), passes)

		// The control: the rules drop this reset, so the frame that follows is the first to come back.
		c, marks := s.open(f, model.TCP, f.dnat, 80), s.rules.Host.Marks
		wrapped := func(p *segment) { p.flags, p.seq, p.payload = rst, p.seq+3<<30, nil }
		s.expectDropped(s.fromWorker(c.reply.with(wrapped)), c)
		s.expect("a reset after 3 GiB", s.run(hook, s.fromWorker(c.reply.with(wrapped))), sends, s.toRouter(c.answered.with(wrapped)))
		if e := s.entry(c, new(conntrack.Batch)); e.Mark != marks.Owned(marks.Reset()) || e.Timeout > 5*time.Minute {
			t.Errorf("after the reset the entry has mark %#x and %s left", e.Mark, e.Timeout)
		}
		s.expect("the packet after a reset", s.run(hook, s.fromRouter(c.request)), passes)
	}
}

func TestChanges(t *testing.T) {
	t.Parallel()
	s, f := newScene(t, transports[0]), families[0]
	edit := func(c flow, change func(*plan.Frontend)) {
		key := plan.FrontendKey{Address: c.request.to.Addr(), Protocol: c.request.protocol, Port: 80}
		s.rules.Frontends[key] = new(*s.rules.Frontends[key])
		change(s.rules.Frontends[key])
		s.sync()
	}
	pin := func(node model.NodeName) func(flow) {
		return func(c flow) {
			s.path.pins.dropOthers([]plan.Pin{{Protocol: c.request.protocol, Client: c.request.from, Service: c.request.to, Node: node.MAC()}})
		}
	}
	ecmp := func(e plan.ECMP) func(flow) {
		return func(c flow) { edit(c, func(f *plan.Frontend) { f.ECMP = &e }) }
	}
	heavier := []plan.NextHop{{Node: workerName, Weight: 7}}
	for _, test := range []struct {
		what     string
		protocol model.Protocol
		service  netip.Addr
		change   func(flow)
		want     verdict
	}{
		{"a report of the same node", model.TCP, f.direct, pin(workerName), sends},
		{"a report of another", model.TCP, f.direct, pin("other"), passes},
		{"a new SYN", model.TCP, f.direct, func(c flow) { s.run(TC, s.fromRouter(c.request.with(func(p *segment) { p.flags = syn }))) }, passes},
		{"new weights", model.TCP, f.direct, ecmp(plan.ECMP{Nodes: heavier, Live: []model.NodeName{workerName}}), sends},
		{"new source ranges", model.TCP, f.direct, func(c flow) { edit(c, func(f *plan.Frontend) { f.Restricted = true }) }, passes},
		{"the loss of a node's pods", model.UDP, f.direct, ecmp(plan.ECMP{Nodes: heavier}), passes},
		{"a limit on open connections", model.TCP, f.dnat, func(c flow) { edit(c, func(f *plan.Frontend) { f.Limits.Open = 100 }) }, passes},
		{"a route to the pod that the program cannot follow", model.UDP, f.dnat, func(flow) { s.path.Routed(plan.HostPrefix(f.pod()), "") }, passes},
		{"its removal", model.UDP, f.dnat, func(flow) { s.path.Unrouted(plan.HostPrefix(f.pod())) }, sends},
		{"a route back that leaves elsewhere", model.UDP, f.dnat, func(flow) { s.edge.IP(t, "route add "+f.client.String()+" dev edgelb-out") }, passes},
		{"the end of the lease", model.TCP, families[1].dnat, func(flow) { s.do(func() error { return s.path.editSettings(func(s *bpf.Settings) { s.Lease = 1 }) }) }, passes},
	} {
		c := s.open(families[bpf.V6(test.service)], test.protocol, test.service, 80)
		test.change(c)
		s.do(func() error { return s.path.editSettings(func(s *bpf.Settings) { s.Secret += 1000 }) }) // as if the remembered routes had aged
		s.expect("after "+test.what, s.run(TC, s.fromRouter(c.request)), test.want, s.toWorker(c.delivered))
	}
}

func TestClosedPorts(t *testing.T) {
	t.Parallel()
	s, f := newScene(t, transports[0]), families[0]
	c := s.open(f, model.TCP, f.dnat, 80)
	delete(s.rules.Frontends, plan.FrontendKey{Address: f.dnat, Protocol: model.TCP, Port: 80})
	s.sync()
	flood := func(p segment) (dropped uint64) {
		const packets = 50_000
		before, _ := s.path.Packets()
		s.repeat(s.fromRouter(p), packets)
		after, _ := s.path.Packets()
		return 100 * (after.Closed - before.Closed) / packets
	}
	if dropped := flood(c.request.with(func(p *segment) { p.from, p.flags = netip.AddrPortFrom(f.client, 9), syn })); dropped < 80 || dropped > 98 {
		t.Errorf("%d%% of a flood was dropped; the first thousand of each second should be left to be refused", dropped)
	}
	if dropped := flood(c.request); dropped > 0 {
		t.Errorf("%d%% of the packets of a connection that has outlived its port were dropped", dropped)
	}
}

func TestBothPathsCountAlike(t *testing.T) {
	t.Parallel()
	s := newScene(t, transports[0])
	eachKind(func(name string, hook Mode, f family, protocol model.Protocol) {
		c, direct := s.open(f, protocol, f.dnat, 1234), s.open(f, protocol, f.direct, 80)
		open := [][]byte{append(s.fromRouter(c.request), 0, 0), s.fromWorker(c.reply), s.fromRouter(direct.request)}
		denied := s.fromRouter(c.request.with(func(p *segment) { p.from = netip.AddrPortFrom(f.denied, 9) }))
		byRules := s.counted(func() {
			s.expectDropped(denied, c)
			s.throughRules(open[1])
			s.throughRules(open[2])
		})
		byProgram := s.counted(func() {
			for _, in := range append(open, denied) {
				s.run(hook, in)
			}
		})
		if len(byRules) != 2 || !maps.Equal(byProgram, byRules) {
			t.Errorf("%s: the program counted %+v, and the rules %+v", name, byProgram, byRules)
		}
	})
}

// counted returns the counters that the traffic moves, by how much.
func (s *scene) counted(traffic func()) map[plan.FrontendKey]dataplane.Counters {
	read := func() (all map[plan.FrontendKey]dataplane.Counters) {
		s.do(func() (err error) { all, err = s.backend.Counters(s.t.Context(), nil); return err })
		return all
	}
	before := read()
	traffic()
	moved := map[plan.FrontendKey]dataplane.Counters{}
	for key, c := range read() {
		if b := before[key]; c != b {
			moved[key] = dataplane.Counters{
				Connections: c.Connections - b.Connections, DeniedDrops: c.DeniedDrops - b.DeniedDrops,
				PacketsIn: c.PacketsIn - b.PacketsIn, BytesIn: c.BytesIn - b.BytesIn, PacketsOut: c.PacketsOut - b.PacketsOut, BytesOut: c.BytesOut - b.BytesOut,
			}
		}
	}
	return moved
}
