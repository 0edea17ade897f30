package fastpath

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/conntrack"
	"github.com/edgelb/edgelb/edge/dataplane"
	"github.com/edgelb/edgelb/edge/dataplane/nftables"
	"github.com/edgelb/edgelb/edge/dataplane/routing"
	"github.com/edgelb/edgelb/edge/fastpath/bpf"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
	"github.com/edgelb/edgelb/test/netspace"
)

const (
	edgeName, workerName model.NodeName = "edge", "worker"
	podPort                             = 8080
)

var (
	uplinkMAC, routerMAC = model.MAC{6, 0, 0, 0, 0, 1}, model.MAC{6, 0, 0, 0, 0, 2}
	addr                 = netip.MustParseAddr
)

// family has the scene's addresses of one IP version.
type family struct {
	name                                               string
	edge, worker, router, client, denied, dnat, direct netip.Addr
	pods                                               netip.Prefix
}

func (f family) pod() netip.Addr { return f.pods.Addr().Next() }

var families = []family{
	{"IPv4", addr("10.0.0.10"), addr("10.0.0.11"), addr("10.0.0.1"), addr("198.51.100.10"), addr("192.0.2.66"), addr("203.0.113.10"), addr("203.0.113.11"), netip.MustParsePrefix("10.244.1.0/24")},
	{"IPv6", addr("fd00::10"), addr("fd00::11"), addr("fd00::1"), addr("2001:db8:c::10"), addr("2001:db8:bad::66"), addr("2001:db8:5::10"), addr("2001:db8:5::11"), netip.MustParsePrefix("fd00:244:1::/64")},
}

// transport is how the scene's edge reaches its worker.
type transport struct {
	name     string
	underlay family
	native   bool
}

var transports = []transport{{"IPv4 tunnel", families[0], false}, {"IPv6 tunnel", families[1], false}, {"native", families[0], true}}

// scene is an edge with real rules and routes. Its uplink has no program, so a frame that is sent there meets the
// rules, and the programs are run by hand. The other end of the link stands for the router and the worker.
type scene struct {
	transport
	t       *testing.T
	edge    *netspace.Space
	path    *Path
	loaded  *bpf.Loaded
	backend dataplane.Backend
	rules   plan.Rules
	uplink  netlink.Link
	wire    int
	port    uint16
}

func (s *scene) do(f func() error) {
	s.t.Helper()
	if err := s.edge.Do(f); err != nil {
		s.t.Fatal(err)
	}
}

func newScene(t *testing.T, over transport) *scene {
	s, wire := &scene{transport: over, t: t, edge: netspace.New(t), port: 20000}, netspace.New(t)
	wire.Run(t, "", "sysctl", "-w", "net.ipv6.conf.default.disable_ipv6=1")
	s.edge.Run(t, "", "sysctl", "-w", "net.ipv4.ip_forward=1", "net.ipv6.conf.all.forwarding=1", "net.ipv4.conf.all.rp_filter=1", "net.ipv4.conf.default.rp_filter=0",
		"net.ipv6.conf.default.accept_dad=0", "net.ipv4.icmp_ratemask=0", "net.ipv6.icmp.ratelimit=0")
	netspace.Link(t, "eth0", s.edge, wire)
	s.edge.IP(t, "link set eth0 address "+uplinkMAC.String(), "address add 10.0.0.10/24 dev eth0", "address add fd00::10/64 dev eth0 nodad")
	for _, f := range families {
		for _, neighbour := range []netip.Addr{f.router, f.worker} {
			s.edge.IP(t, fmt.Sprintf("neighbour add %s lladdr %s dev eth0", neighbour, routerMAC))
		}
		s.edge.IP(t, "route add default via "+f.router.String())
	}
	// The rules' checksums must be finished on the wire.
	s.edge.Run(t, "", "ethtool", "--offload", "eth0", "tx", "off")
	s.program()
	if err := wire.Do(s.openWire); err != nil {
		t.Fatal(err)
	}
	return s
}

func (s *scene) openWire() (err error) {
	device, err := net.InterfaceByName("eth0")
	if err != nil {
		return err
	}
	if s.wire, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0); err != nil {
		return err
	}
	s.t.Cleanup(func() { _ = unix.Close(s.wire) })
	return errors.Join(unix.Bind(s.wire, &unix.SockaddrLinklayer{Ifindex: device.Index, Protocol: bpf.Net16(unix.ETH_P_ALL)}),
		unix.SetsockoptInt(s.wire, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1),
		unix.SetsockoptTimeval(s.wire, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Sec: 10}))
}

// plan has a DNAT and a Direct address in each family, with port 80 and the range 1000 to 1999.
func (s *scene) plan() *plan.Routes {
	marks, _ := model.NewMarks(model.DefaultMarkMask, model.DefaultMasqueradeBit)
	mtu := plan.TunnelMTU(1500, s.underlay.edge)
	tunnel := &plan.Tunnel{
		Address: s.underlay.edge, Port: tunnelPort, MTU: mtu, OverlayMTU: mtu, Native: s.native, AllNative: s.native, Edge: true,
		Nodes: []plan.RemoteNode{{Name: workerName, Underlay: s.underlay.worker, IPv4: families[0].worker, Native: s.native}},
	}
	var denied netipx.IPSetBuilder
	routes := &plan.Routes{Tunnel: tunnel, PodRanges: map[netip.Prefix]model.NodeName{}, Direct: map[netip.Addr][]plan.NextHop{}, ConsistentHash: true}
	s.rules.Frontends = map[plan.FrontendKey]*plan.Frontend{}
	for _, f := range families {
		denied.Add(f.denied)
		routes.PodRanges[f.pods], routes.Direct[f.direct] = workerName, []plan.NextHop{{Node: workerName, Weight: 1}}
		for _, protocol := range []model.Protocol{model.TCP, model.UDP} {
			for _, ports := range [][3]uint16{{80, 0, podPort}, {1000, 1999, 0}} {
				dnat := plan.Frontend{FrontendKey: plan.FrontendKey{Address: f.dnat, Protocol: protocol, Port: ports[0]}, EndPort: ports[1], Exclusive: true, Announced: true, Denied: []plan.DenyList{"empty", "list"}}
				direct := dnat
				dnat.Outside = &plan.EndpointSet{Source: plan.SourceSteer, Endpoints: []plan.WeightedEndpoint{{AddrPort: netip.AddrPortFrom(f.pod(), ports[2]), Weight: 1}}}
				direct.Address, direct.ECMP = f.direct, &plan.ECMP{Nodes: routes.Direct[f.direct], Live: []model.NodeName{workerName}}
				s.rules.Frontends[dnat.FrontendKey], s.rules.Frontends[direct.FrontendKey] = &dnat, &direct
			}
		}
	}
	list, _ := denied.IPSet()
	s.rules.Host = plan.Host{
		Name: edgeName, Marks: marks, HashSeed: 1, Families: []model.Family{model.IPv4, model.IPv6}, External: []string{"eth0"},
		PinFlows: true, EgressHook: true, ConsistentHash: true, Tunnel: tunnel, Denied: map[plan.DenyList]*netipx.IPSet{"list": list},
	}
	return routes
}

func (s *scene) program() {
	routes, host, log := s.plan(), &s.rules.Host, slog.New(slog.DiscardHandler)
	var machine model.Machine
	var router *routing.Router
	s.do(func() (err error) {
		const sysctls = "/proc/sys/net"
		if s.path, err = New(Config{Settings: Settings{Mode: TC}, Log: log, Sysctls: sysctls, Machine: func() model.Machine { return machine }, Changed: func() {}}); err != nil {
			return err
		}
		if s.loaded, err = load(""); err != nil {
			return err
		}
		s.path.loaded.Store(s.loaded)
		rules, err := nftables.New(s.t.Context(), log)
		if err != nil {
			return err
		}
		s.backend = s.path.Beside(rules)
		if router, err = routing.New(routing.Config{Node: edgeName, Families: host.Families, Marks: host.Marks, HashSeed: 1, Sysctls: sysctls, FastPath: s.path}); err != nil {
			return err
		}
		s.t.Cleanup(func() {
			s.path.attacher.kernel.Close()
			_ = errors.Join(router.Close(), rules.Close(), s.loaded.Close())
		})
		if machine, err = router.Machine(s.underlay.edge); err == nil {
			_, err = router.Sync(routes)
		}
		return err
	})
	s.sync()
}

// sync writes s.rules.
func (s *scene) sync() {
	s.t.Helper()
	s.do(func() (err error) {
		if _, err := s.backend.Sync(s.t.Context(), &s.rules); err != nil {
			return err
		}
		if s.path.step(s.t.Context(), time.Now(), true); s.path.Status().Reason != Attached {
			return fmt.Errorf("the fast path is %+v", s.path.Status())
		}
		if s.uplink, err = netlink.LinkByName("eth0"); err != nil {
			return err
		}
		return s.path.attacher.sync(s.uplink, nil)
	})
}

func (s *scene) fromRouter(p segment) []byte { return frame(uplinkMAC, routerMAC, p.bytes()) }
func (s *scene) toRouter(p segment) []byte   { return frame(routerMAC, uplinkMAC, p.bytes()) }

// wrap makes a worker's frame into what arrives on the uplink.
func (s *scene) wrap(inner []byte) []byte {
	if s.native {
		return inner
	}
	return s.fromRouter(tunnelled(s.underlay.worker, s.underlay.edge, inner))
}

func (s *scene) fromWorker(p segment) []byte {
	return s.wrap(frame(edgeName.MAC(), workerName.MAC(), p.bytes()))
}

func (s *scene) toWorker(p segment) []byte {
	inner := frame(workerName.MAC(), edgeName.MAC(), p.bytes())
	if s.native {
		return inner
	}
	return s.toRouter(tunnelled(s.underlay.edge, s.underlay.worker, inner))
}

// throughRules sends a frame, and returns the next unicast one that comes back.
func (s *scene) throughRules(sent []byte) []byte {
	s.t.Helper()
	if _, err := unix.Write(s.wire, sent); err != nil {
		s.t.Fatalf("send %x: %v", sent, err)
	}
	for buffer := make([]byte, 2000); ; {
		size, err := unix.Read(s.wire, buffer)
		if errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			s.t.Fatalf("the rules did not forward %x: %v", sent, err)
		}
		if buffer[0]&1 == 0 {
			return buffer[:size]
		}
	}
}

// flow has a packet in each direction, as it comes and as it should leave.
type flow struct{ request, delivered, reply, answered segment }

// open takes a new flow through the rules, as far as the program needs it to be.
func (s *scene) open(f family, protocol model.Protocol, service netip.Addr, port uint16) flow {
	s.t.Helper()
	c := s.begin(f, protocol, service, port)
	if protocol == model.TCP && service == f.dnat {
		for deadline := time.Now().Add(10 * time.Second); s.run(TC, s.fromRouter(c.request)).verdict != sends; {
			if s.do(func() error { return makeLiberal(s.loaded.StrictFlows) }); time.Now().After(deadline) {
				s.t.Fatal("the flow was not made liberal")
			}
		}
	}
	return c
}

// begin leaves a TCP flow strict.
func (s *scene) begin(f family, protocol model.Protocol, service netip.Addr, port uint16) (c flow) {
	s.t.Helper()
	s.port++
	client, to, pod := netip.AddrPortFrom(f.client, s.port), netip.AddrPortFrom(service, port), netip.AddrPortFrom(f.pod(), port)
	if service == f.direct {
		pod = to
	} else if port == 80 {
		pod = netip.AddrPortFrom(f.pod(), podPort)
	}
	c.request = segment{protocol: protocol, from: client, to: to, ttl: 9, flags: ack, seq: 101, ack: 501, payload: []byte("request")}
	c.reply = segment{protocol: protocol, from: pod, to: client, ttl: 7, flags: ack | psh, seq: 501, ack: 101, payload: []byte("an answer.")}
	c.delivered, c.answered = c.request.hopped(), c.reply.hopped()
	c.delivered.to, c.answered.from = pod, to
	s.throughRules(s.fromRouter(c.request.with(func(p *segment) { p.flags, p.seq, p.ack, p.payload = syn, 100, 0, nil })))
	if service == f.dnat {
		s.throughRules(s.fromWorker(c.reply.with(func(p *segment) { p.flags, p.seq, p.payload = syn|ack, 500, nil })))
		s.throughRules(s.fromRouter(c.request.with(func(p *segment) { p.payload = nil })))
	}
	if protocol == model.UDP && service == f.dnat {
		s.update(c, conntrack.Update{Status: conntrack.SeenReply | conntrack.Assured}) // as it would be in two seconds
	}
	return c
}

func (c flow) tuple() conntrack.Tuple {
	return conntrack.Tuple{Protocol: c.request.protocol, Source: c.request.from, Destination: c.request.to}
}

// entry runs some conntrack requests, and returns the flow's entry after them.
func (s *scene) entry(c flow, batch *conntrack.Batch) (entry conntrack.Entry) {
	s.t.Helper()
	batch.Get(c.tuple())
	s.do(func() error {
		conn, failure := conntrack.Open()
		if failure != nil {
			return failure
		}
		defer conn.Close()
		err := conn.Run(batch, func(_ int, found *conntrack.Entry, err error) {
			if failure = errors.Join(failure, err); found != nil {
				entry = *found
			}
		})
		return errors.Join(err, failure)
	})
	return entry
}

func (s *scene) update(c flow, update conntrack.Update) {
	s.t.Helper()
	var batch conntrack.Batch
	batch.Update(c.tuple(), update)
	s.entry(c, &batch)
}

type verdict string

const passes, drops, sends verdict = "passes", "drops", "sends"

type result struct {
	verdict verdict
	frame   []byte
}

// skb is the part of struct __sk_buff that a test may set.
type skb struct {
	_       [10]uint32
	Ifindex uint32
	_       [33]uint32
	GSOSize uint32
	_       [3]uint32
}

func (s *scene) run(hook Mode, in []byte) result {
	s.t.Helper()
	index := uint32(s.uplink.Attrs().Index)
	if hook == TC {
		return s.runTC(s.loaded.EdgelbTc, skb{Ifindex: index}, in)
	}
	const drop, pass, transmit = 1, 2, 3
	return s.runProgram(s.loaded.EdgelbXdp, [6]uint32{1: uint32(len(in)), 3: index}, in, map[uint32]verdict{drop: drops, pass: passes, transmit: sends})
}

func (s *scene) runTC(program *ebpf.Program, context skb, in []byte) result {
	s.t.Helper()
	const unspecified, shot, redirect = 1<<32 - 1, 2, 7
	return s.runProgram(program, context, in, map[uint32]verdict{unspecified: passes, shot: drops, redirect: sends})
}

func (s *scene) runProgram(program *ebpf.Program, context any, in []byte, verdicts map[uint32]verdict) result {
	s.t.Helper()
	options := ebpf.RunOptions{Data: in, DataOut: make([]byte, len(in)+512), Context: context}
	var code uint32
	err := s.edge.Do(func() (err error) { code, err = program.Run(&options); return err })
	if errors.Is(err, unix.EINVAL) && len(in) < ethernetSize+40 {
		return result{passes, in} // the kernel will not try a frame that lacks its IP header
	}
	if err != nil || verdicts[code] == "" {
		s.t.Fatalf("the program gave %d and %v for %x", code, err, in)
	}
	if verdicts[code] == passes && !bytes.Equal(options.DataOut, in) {
		s.t.Errorf("the program passed on\n%x as\n%x", in, options.DataOut)
	}
	return result{verdicts[code], options.DataOut}
}

func sameFrame(got, want []byte) error {
	a, errA := canonical(got)
	b, errB := canonical(want)
	if err := errors.Join(errA, errB); err != nil || bytes.Equal(a, b) {
		return err
	}
	return fmt.Errorf("got\n%x, want\n%x", got, want)
}

// expect takes the frame that should leave, if one should.
func (s *scene) expect(what string, got result, want verdict, frame ...[]byte) {
	s.t.Helper()
	if got.verdict != want {
		s.t.Errorf("%s: the program %s it, want that it %s it", what, got.verdict, want)
	} else if want == sends {
		if err := sameFrame(got.frame, frame[0]); err != nil {
			s.t.Errorf("%s: %v", what, err)
		}
	}
}

func eachScene(t *testing.T, test func(*scene)) {
	t.Parallel()
	for _, over := range transports {
		t.Run(over.name, func(t *testing.T) { test(newScene(t, over)) })
	}
}

func eachKind(test func(name string, hook Mode, f family, protocol model.Protocol)) {
	for _, hook := range []Mode{TC, XDP} {
		for _, f := range families {
			for _, protocol := range []model.Protocol{model.TCP, model.UDP} {
				test(fmt.Sprintf("%s, %s, %s", hook, f.name, protocol), hook, f, protocol)
			}
		}
	}
}

// expectDropped sends a frame through the rules, and then a request of c, which must be the first to come back.
func (s *scene) expectDropped(sent []byte, c flow) {
	s.t.Helper()
	if _, err := unix.Write(s.wire, sent); err != nil {
		s.t.Fatal(err)
	}
	if err := sameFrame(s.throughRules(s.fromRouter(c.request)), s.toWorker(c.delivered)); err != nil {
		s.t.Fatalf("the rules did not drop %x: %v", sent, err)
	}
}

// repeat runs the tc program on a frame that it leaves as it is.
func (s *scene) repeat(in []byte, times uint32) {
	s.t.Helper()
	s.do(func() error {
		_, err := s.loaded.EdgelbTc.Run(&ebpf.RunOptions{Data: in, Context: skb{Ifindex: uint32(s.uplink.Attrs().Index)}, Repeat: times})
		return err
	})
}
