package e2e

import (
	"bufio"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/edgelb/edgelb/test/lab"
)

var (
	hooks      = []lab.FastPath{lab.FastPathTC, lab.FastPathXDP}
	oneEdge    = []string{"edge1", "worker1", "worker2"}
	transports = []lab.Protocol{lab.TCP, lab.UDP}
)

// fastPathScene has a service in each mode that the program forwards. Its edges count the
// packets of lab.SecondClient that the rules see, which proves from outside which path a flow takes.
type fastPathScene struct {
	*lab.Lab
	dnat, direct fastPathService
	lastPort     uint16
	// segmented is true once the router has been prepared for XDP, and merges no packets.
	segmented bool
}

type fastPathService struct {
	lab.Addrs
	name string
	mode mode
	pods *lab.Service
}

func startFastPathScene(t *testing.T, options lab.Options) *fastPathScene {
	s := &fastPathScene{Lab: lab.Start(t, options)}
	s.dnat = s.addService(t, "web", "DNAT", oneOnEachWorker)
	if options.Dataplane != lab.IPTables {
		s.direct = s.addService(t, "web", "Direct", oneOnEachWorker)
	}
	withTable(t, s.Edges(), "witness", fmt.Sprintf(`
		counter arrived {}
		counter crossed {}
		chain arrival { type filter hook prerouting priority -500; ip saddr %[1]s counter name arrived; ip6 saddr %[2]s counter name arrived; }
		chain crossing {
			type filter hook forward priority -500
			ip saddr %[1]s counter name crossed; ip6 saddr %[2]s counter name crossed
			ip daddr %[1]s counter name crossed; ip6 daddr %[2]s counter name crossed
		}`, lab.SecondClient.V4, lab.SecondClient.V6))
	for _, edge := range s.Edges() {
		edge.AwaitFastPath(t, s.Options.FastPath)
	}
	return s
}

func (s *fastPathScene) addService(t *testing.T, base string, m mode, placement lab.Placement) fastPathService {
	t.Helper()
	service := fastPathService{name: m.name(base), mode: m}
	service.pods, service.Addrs = exposePods(t, s.Lab, service.name, placement, m.spec())
	return service
}

func (s *fastPathScene) services() []fastPathService {
	return slices.DeleteFunc([]fastPathService{s.dnat, s.direct}, func(service fastPathService) bool { return service.pods == nil })
}

func (s *fastPathScene) addresses() (addrs []netip.Addr) {
	for _, service := range s.services() {
		addrs = append(addrs, service.All()...)
	}
	return addrs
}

// switchTo restarts the edges' agents in a mode.
func (s *fastPathScene) switchTo(t *testing.T, mode lab.FastPath) {
	t.Helper()
	for _, edge := range s.Edges() {
		edge.SwitchFastPath(t, mode)
	}
	s.segmented = s.segmented || mode == lab.FastPathXDP
	s.awaitRoutes(t)
}

func (s *fastPathScene) awaitRoutes(t *testing.T) {
	t.Helper()
	for _, addr := range s.addresses() {
		s.Router.AwaitRoute(t, addr, s.Edges()...)
	}
}

// inEach runs the cases with the edges in one mode after another.
func (s *fastPathScene) inEach(t *testing.T, modes []lab.FastPath, run func(*testing.T)) {
	for _, mode := range modes {
		t.Run(string(mode), func(t *testing.T) {
			s.switchTo(t, mode)
			run(t)
		})
	}
}

// steer makes the router send the services to one next hop, whatever BGP says, until the test ends.
func (s *fastPathScene) steer(t *testing.T, via lab.Addrs) {
	t.Helper()
	for _, addr := range s.addresses() {
		ip := func(command string) {
			s.Router.Run(t, append([]string{"ip", map[bool]string{true: "-4", false: "-6"}[addr.Is4()]}, strings.Fields(command)...)...)
		}
		rule := fmt.Sprintf("to %s lookup 200", addr)
		ip(fmt.Sprintf("route replace %s via %s table 200", addr, via.Like(addr)))
		ip("rule add " + rule)
		t.Cleanup(func() { ip("rule delete " + rule) })
	}
}

// witnessed sums the counter "arrived" or "crossed" over the edges.
func (s *fastPathScene) witnessed(t *testing.T, counter string) (sum int) {
	t.Helper()
	for _, edge := range s.Edges() {
		sum += counted(t, edge, "witness", counter)
	}
	return sum
}

func (s *fastPathScene) counts(t *testing.T) lab.FastPathCounts {
	t.Helper()
	return lab.FastPathCountsOf(t, s.Edges()...)
}

// programsOn lists what the fast path may have put on a node: links, filters, their qdiscs, XDP, routes' programs and pins.
// Some kernels put debug files in every BPF file system.
func programsOn(t *testing.T, node *lab.Host) string {
	t.Helper()
	return node.TCXPrograms(t) + node.Run(t, "sh", "-c", `for device in $(ls /sys/class/net); do tc filter show dev $device ingress; tc filter show dev $device egress; done
tc qdisc show | grep clsact; ip -details -oneline link | grep prog/xdp
for family in -4 -6; do ip $family route show table all | grep -E 'encap +bpf|proto 238'; done
find "$0" -mindepth 1 ! -name '*.debug'`, node.BPFRoot())
}

func noProgramsOn(t *testing.T, node *lab.Host) {
	t.Helper()
	if left := programsOn(t, node); left != "" {
		t.Errorf("%s still has:\n%s", node, left)
	}
}

// open returns flows, so many for each family and protocol, that have had one answer. They last until the test ends.
func (s *fastPathScene) open(t *testing.T, service fastPathService, count int, protocols ...lab.Protocol) (opened flows) {
	t.Helper()
	for _, addr := range service.All() {
		for _, protocol := range protocols {
			for range count {
				conn, err := s.Client.Open(lab.Requests{To: lab.At(addr, 80), From: lab.SecondClient.Like(addr), FromPort: s.freshPort(), Protocol: protocol})
				if err != nil {
					t.Fatal(err)
				}
				t.Cleanup(func() { _ = conn.Close() })
				opened = append(opened, &flow{Conn: conn, protocol: protocol, service: service, reader: bufio.NewReader(conn)})
			}
		}
	}
	opened.talk(t, 1)
	return opened
}

// firstFlowPort is below the kernel's ephemeral ports.
const firstFlowPort = 10000

// freshPort is needed because an edge remembers a flow for a while after its socket is closed.
func (s *fastPathScene) freshPort() uint16 {
	s.lastPort++
	return firstFlowPort + s.lastPort
}

// openEach opens flows of every kind.
func (s *fastPathScene) openEach(t *testing.T, count int) (opened flows) {
	t.Helper()
	for _, service := range s.services() {
		opened = append(opened, s.open(t, service, count, transports...)...)
	}
	return opened
}

const proofRounds = 10

// pastTheRules lets the flows talk, and is nil if the edges' rules saw none of it. It needs no agent.
func (s *fastPathScene) pastTheRules(t *testing.T, fs flows) error {
	t.Helper()
	before := s.witnessed(t, "crossed")
	fs.talk(t, proofRounds)
	if crossed := s.witnessed(t, "crossed") - before; crossed > 0 {
		return fmt.Errorf("%d of about %d packets crossed the FORWARD hook", crossed, fs.packetsAtEdges(proofRounds))
	}
	return nil
}

// awaitFastPath waits until the program forwards every packet of the flows, and counts it.
func (s *fastPathScene) awaitFastPath(t *testing.T, fs flows) {
	t.Helper()
	lab.Eventually(t, "the flows take the fast path", func() error {
		before := s.counts(t)
		if err := s.pastTheRules(t, fs); err != nil {
			return err
		}
		if got, want := s.counts(t).Since(before), fs.packetsAtEdges(proofRounds); got.Forwarded < want {
			return fmt.Errorf("the program counted %+v, want %d forwarded", got, want)
		}
		return nil
	})
}

// onTheRules fails the test unless the edges' rules see every packet of the flows.
func (s *fastPathScene) onTheRules(t *testing.T, fs flows) {
	t.Helper()
	before := s.witnessed(t, "crossed")
	fs.talk(t, proofRounds)
	if got, want := s.witnessed(t, "crossed")-before, fs.packetsAtEdges(proofRounds); got < want {
		t.Errorf("%d packets crossed the FORWARD hook, want at least %d", got, want)
	}
}
