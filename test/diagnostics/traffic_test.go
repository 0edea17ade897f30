package diagnostics

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/cli/diagnose"
	"github.com/edgelb/edgelb/test/lab"
)

// TestTraffic has two edges on nftables and one on iptables, which cannot serve mode Direct.
func TestTraffic(t *testing.T) {
	t.Parallel()
	s := site{lab.Start(t, lab.Options{
		Nodes:      []string{"edge1", "edge2", "edge3", "worker1", "worker2"},
		Dataplanes: map[string]string{"edge3": lab.IPTables},
	})}
	s.Apply(t, `{kind: EdgePool, metadata: {name: direct}, spec: {addresses: [192.0.2.64/28, "2001:db8:101::/120"], autoAssign: false,
  nodeSelector: {matchExpressions: [{key: kubernetes.io/hostname, operator: NotIn, values: [edge3]}]}}}`)

	tests := map[string]func(*testing.T){"top names a flood": s.testTop}
	for _, mode := range []v1alpha1.Mode{v1alpha1.ModeDNAT, v1alpha1.ModeDirect, v1alpha1.ModeMasquerade} {
		tests["flows in "+string(mode)] = func(t *testing.T) { s.testFlows(t, mode) }
		tests["probes in "+string(mode)] = func(t *testing.T) { s.testProbes(t, mode) }
	}
	tests["packets in and none out"] = s.testNoReplies
	tests["refused sources are no fault"] = s.testRefusedSourcesAreNoFault
	sideBySide(t, "commands", tests)
	for _, mode := range []v1alpha1.Mode{v1alpha1.ModeDNAT, v1alpha1.ModeDirect} {
		t.Run("open flows in "+string(mode), func(t *testing.T) { s.testOpenFlowsAreSeen(t, mode) })
	}
	t.Run("probes", s.testProbesBesideSettings)
	t.Run("rights", s.testQueryRights)
}

// exposeIn returns once every edge that should carry the service does.
func (s site) exposeIn(t *testing.T, mode v1alpha1.Mode, name string, placement lab.Placement) (lab.Addrs, []*lab.Pod) {
	t.Helper()
	pods := s.Pods(t, name, placement, lab.DualStack).Pods()
	spec, edges := []string{"mode: " + string(mode), "ipFamilies: [IPv4, IPv6]"}, s.Edges()
	if mode == v1alpha1.ModeDirect {
		spec, edges = append(spec, "pool: direct"), edges[:2]
	}
	s.ApplyEdgeService(t, name, spec...)
	addresses := s.Addresses(t, name)
	for _, address := range addresses.All() {
		s.Router.AwaitRoute(t, address, edges...)
		s.Client.AwaitPods(t, lab.At(address, 80), pods...)
	}
	return addresses, pods
}

func decode[Report any](t *testing.T, got outcome) (report Report) {
	t.Helper()
	if err := json.Unmarshal([]byte(got.stdout), &report); err != nil {
		t.Fatalf("%v: %+v", err, got)
	}
	return report
}

func (s site) testFlows(t *testing.T, mode v1alpha1.Mode) {
	name := "flows-" + strings.ToLower(string(mode))
	addresses, _ := s.exposeIn(t, mode, name, lab.Placement{"worker1": 1, "worker2": 1, "edge1": 1})
	type held struct{ pod, edge string }
	want, start := map[netip.AddrPort]held{}, time.Now()
	edges, captures := map[netip.AddrPort]string{}, map[string]*lab.Capture{}
	for _, edge := range s.Edges() {
		captures[edge.Name] = s.Router.Capture(t, edge.Name, func(p lab.Packet) bool { return p.To.Addr() == addresses.Like(p.To.Addr()) && p.Flags == lab.SYN })
	}
	var load lab.Load
	for i := range 24 {
		load = append(load, s.Client.Hold(t, lab.At(addresses.All()[i%2], 80), 1, lab.Idle))
	}
	for name, capture := range captures {
		for _, syn := range capture.Packets(t) {
			edges[syn.From] = name
		}
	}
	for i, client := range load.Sources() {
		want[client] = held{load[i].Replies()[0].Pod, edges[client]}
	}

	var list diagnose.FlowList
	lab.Eventually(t, "the closed connections are gone", func() error {
		if list = decode[diagnose.FlowLists](t, s.edgelb(t, "flows", name, "-o", "json")).Services[0]; len(list.Flows) != len(want) || list.Total != len(want) {
			return fmt.Errorf("listed %+v", list)
		}
		return nil
	})
	for _, flow := range list.Flows {
		if got := (held{flow.Pod, flow.Edge}); got != want[flow.Client] || flow.State != "ESTABLISHED" || flow.AgeSeconds <= 0 || flow.AgeSeconds > time.Since(start).Seconds() {
			t.Errorf("listed %+v, want %+v, established no earlier than %v", flow, want[flow.Client], start)
		}
	}

	check(t, s.edgelb(t, "flows", name, "--client", s.Client.V6.String()).shows(0, ": 12 open flows CLIENT SERVICE EDGE POD ENDPOINT STATE AGE ["))
	check(t, s.edgelb(t, "flows", name, "--client", "192.0.2.0/24").shows(0, ": 0 open flows"))
	check(t, s.edgelb(t, "flows", addresses.V4.String(), "--limit", "5").shows(0, "the first 5 of at least 24 open flows", list.Flows[4].Client.String()))
	check(t, s.edgelb(t, "flows", name, "--client", "nobody").shows(2, `--client: "nobody" is not a CIDR or an IP address`))
	s.Client.Ask(addresses.Port(80), 1).AllAnswered(t)
	check(t, s.edgelb(t, "flows", name).shows(0, addresses.V4.String()+":80/UDP", " REPLIED "))
}

func (s site) testTop(t *testing.T) {
	addresses, _ := s.exposeIn(t, v1alpha1.ModeDNAT, "flooded", lab.Placement{"worker1": 1})
	const burst, pause, bursts = 20, 20 * time.Millisecond, 3000
	flooder, bystander := netip.MustParseAddr("198.51.100.66"), netip.MustParseAddr("198.51.100.67")
	var packets [][]byte
	for i := range uint16(burst) {
		packets = append(packets, lab.Packet{From: lab.At(flooder, 2000+i), To: addresses.Port(80), Protocol: unix.IPPROTO_UDP, Payload: make([]byte, 72)}.Bytes())
	}
	packets = append(packets, lab.Packet{From: lab.At(bystander, 2000), To: addresses.Port(80), Protocol: unix.IPPROTO_UDP}.Bytes())
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for range bursts {
			select {
			case <-stop:
				return
			case <-time.After(pause):
				s.Client.SendRaw(t, packets...)
			}
		}
	}()
	defer func() { close(stop); <-stopped }()

	named := func(denied bool) func() error {
		return func() error {
			top := decode[diagnose.Top](t, s.edgelb(t, "top", "-o", "json"))
			busiest := top.Services[0]
			if busiest.Name != "flooded" || len(busiest.Sources) != 2 || busiest.Sources[0].Prefix.Addr() != flooder || (busiest.Denied > busiest.PacketsIn) != denied {
				return fmt.Errorf("top says %+v", top)
			}
			first, counted := busiest.Sources[0], busiest.PacketsIn+busiest.Denied
			if ratio := first.Packets / busiest.Sources[1].Packets; ratio < burst*0.8 || ratio > burst*1.2 || first.Packets < counted/2 || first.Packets > counted*2 || int(first.Bytes/first.Packets+0.5) != 100 {
				return fmt.Errorf("the sources do not fit the counters: %+v", busiest)
			}
			return nil
		}
	}
	lab.Eventually(t, "top names the service and the source", named(false))
	s.await(t, "top flooded", 0, "SERVICE KIND NEW/S", "default/flooded EdgeService", "SOURCES OF default/flooded PACKETS IN/S IN/S 198.51.100.66/32")

	var service v1alpha1.EdgeService
	s.Update(t, "flooded", &service, func() { service.Spec.DeniedSourceRanges = []v1alpha1.SourceRange{"198.51.100.66"} })
	lab.Eventually(t, "top shows that the flood is denied", named(true))
}
