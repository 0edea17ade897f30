package nftables

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/knftables"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
	"github.com/edgelb/edgelb/test/isolate"
	"github.com/edgelb/edgelb/test/nftlist"
)

func TestMain(m *testing.M) { isolate.Main(m) }

var services = map[model.Family]netip.Addr{model.IPv4: netip.MustParseAddr("203.0.113.1"), model.IPv6: netip.MustParseAddr("2001:db8:100::1")}

// everyFeature returns the rules of an edge that uses all that the back end has.
func everyFeature() *plan.Rules {
	marks, _ := model.NewMarks(model.DefaultMarkMask, model.DefaultMasqueradeBit)
	pods := []netip.Prefix{netip.MustParsePrefix("10.244.1.0/24"), netip.MustParsePrefix("fd00:1::/64")}
	rules := &plan.Rules{Frontends: map[plan.FrontendKey]*plan.Frontend{}, Host: plan.Host{
		Name: "edge1", Marks: marks, HashSeed: 7, Families: []model.Family{model.IPv4, model.IPv6}, LocalPods: pods, PinFlows: true, EgressHook: true,
		Tunnel: &plan.Tunnel{
			Address: netip.MustParseAddr("10.0.1.10"), Port: 8479, MTU: 1450, Edge: true, Cluster: pods,
			Nodes: []plan.RemoteNode{{Name: "edge2", ID: 2, Underlay: netip.MustParseAddr("10.0.2.10")}},
		},
	}}
	for family, address := range services {
		pod := plan.PrefixesOf(pods, family)[0].Addr().Next()
		endpoints := func(source plan.SourcePolicy, port uint16) *plan.EndpointSet {
			return &plan.EndpointSet{Source: source, Endpoints: []plan.WeightedEndpoint{
				{AddrPort: netip.AddrPortFrom(pod, port), Weight: 3, Local: true}, {AddrPort: netip.AddrPortFrom(pod.Next(), port), Weight: 1},
			}}
		}
		mixed := func(source plan.SourcePolicy) *plan.EndpointSet {
			set := endpoints(source, 90)
			set.Endpoints = append(set.Endpoints, plan.WeightedEndpoint{AddrPort: netip.AddrPortFrom(pod.Next(), 91), Weight: 1 << 30})
			return set
		}
		ecmp := &plan.ECMP{Nodes: []plan.NextHop{{Node: "edge2", Weight: 2}, {Node: "worker1", Weight: 1}}, Live: []model.NodeName{"edge2", "worker1"}}
		limits, sources := model.Limits{NewPerSecond: 5, Open: 9, SYNProxy: true}, plan.PrefixesOf(pods, family)
		for i, frontend := range []plan.Frontend{
			{ECMP: ecmp, FromEdge: endpoints(plan.SourceKeep, 53), Affinity: time.Hour},
			{ECMP: ecmp, FromEdge: endpoints(plan.SourceKeep, 53), Stateless: true},
			{Outside: endpoints(plan.SourceSteer, 80), Inside: endpoints(plan.SourceCluster, 80), Limits: limits, Restricted: true, SourceRanges: sources},
			{Outside: endpoints(plan.SourceSteer, 80), Affinity: time.Hour, Hosted: []netip.AddrPort{netip.AddrPortFrom(pod, 80)}},
			{Outside: endpoints(plan.SourceMasquerade, 0), EndPort: 2000, Limits: limits, Restricted: true, SourceRanges: sources, Hosted: []netip.AddrPort{netip.AddrPortFrom(pod, 0)}},
			{DropUnserved: true, Restricted: true},
			{ECMP: &plan.ECMP{Nodes: ecmp.Nodes, Exact: ecmp.Nodes}},
			{ECMP: &plan.ECMP{Nodes: ecmp.Nodes, Exact: ecmp.Nodes}, EndPort: 2000},
			{Outside: endpoints(plan.SourceSteer, 80), Inside: mixed(plan.SourceCluster), SharesEndpoints: true},
			{Outside: mixed(plan.SourceSteer), Affinity: time.Hour},
			{Outside: endpoints(plan.SourceSteer, 0), EndPort: 2000, Affinity: time.Hour},
			{FromEdge: mixed(plan.SourceKeep), Stateless: true},
		} {
			frontend.FrontendKey = plan.FrontendKey{Address: address, Protocol: model.TCP, Port: 1000}
			if frontend.ECMP != nil || frontend.Stateless {
				frontend.Protocol = model.UDP
			}
			frontend.Exclusive, frontend.Announced, frontend.AffinityGroup = true, true, fmt.Sprint(`"; flush ruleset # `, i)
			rules.Frontends[frontend.FrontendKey], address = &frontend, address.Next()
		}
	}
	return rules
}

func run(t *testing.T, input string, argv ...string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	var stderr strings.Builder
	command.Stdin, command.Stderr = strings.NewReader(input), &stderr
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", argv, err, &stderr)
	}
	return string(output)
}

func start(t *testing.T) (*Backend, *plan.Rules) {
	t.Helper()
	run(t, "link add edgelb0 type veth peer name edgelb-out\nlink set edgelb0 arp off up\nlink set edgelb-out up\n", "ip", "-batch", "-")
	backend, err := New(t.Context(), slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		for _, err := range []error{backend.Close(), Cleanup(), exec.Command("ip", "link", "delete", "edgelb0").Run()} {
			if err != nil {
				t.Error(err)
			}
		}
	})
	rules := everyFeature()
	mustSync(t, backend, rules)
	return backend, rules
}

func mustSync(t *testing.T, backend *Backend, rules *plan.Rules) (wrote bool) {
	t.Helper()
	wrote, err := backend.Sync(t.Context(), rules)
	if err != nil {
		t.Fatal(err)
	}
	return wrote
}

func listing(t *testing.T) []string {
	t.Helper()
	return nftlist.Lines(t, run(t, "", "nft", "--json", "--stateless", "list", "ruleset"))
}

func TestTheListingShowsOrderAndValues(t *testing.T) {
	load := func(first, second string) (ofRules, ofValues []string) {
		run(t, fmt.Sprintf("table ip t { chain c { tcp dport %s accept; tcp dport %s accept; }; }", first, second), "nft", "-f", "-")
		ofRules = listing(t)
		run(t, fmt.Sprintf("flush ruleset; table ip t { map m { type inet_service : inet_service; elements = { 1 : %s, 2 : %s }; }; }", first, second), "nft", "-f", "-")
		defer run(t, "", "nft", "flush", "ruleset")
		return ofRules, listing(t)
	}
	rules, values := load("80", "81")
	if swappedRules, swappedValues := load("81", "80"); slices.Equal(rules, swappedRules) || slices.Equal(values, swappedValues) {
		t.Errorf("swapping changes nothing in %q or %q", rules, values)
	}
}

func TestTheHostCanReloadWhatItListsAndWhatIsRendered(t *testing.T) {
	_, rules := start(t)
	want := listing(t)
	for title, script := range map[string]string{"listed": run(t, "", "nft", "list", "ruleset"), "rendered": Render(rules)} {
		run(t, "flush ruleset\n"+script, "nft", "-f", "-")
		if diff := cmp.Diff(want, listing(t)); diff != "" {
			t.Errorf("%s (-written +reloaded):\n%s", title, diff)
		}
	}
}

func TestDriftIsNoticedAndRepaired(t *testing.T) {
	backend, rules := start(t)
	want := listing(t)
	run(t, "add table ip neighbour\nadd chain ip neighbour c\ndelete table ip neighbour", "nft", "-f", "-")
	if drifted, _ := backend.Drifted(t.Context()); drifted || mustSync(t, backend, rules) {
		t.Fatal("our own writes, or another table's, passed for drift")
	}
	for _, damage := range []string{
		"flush ruleset",
		"flush map ip edgelb outside",
		"add element ip6 edgelb addresses { 2001:db8::bad }",
		"insert rule ip edgelb prerouting drop",
		fmt.Sprintf("flush chain ip edgelb filter_output\nadd rule ip edgelb filter_output drop comment %q", ruleTag("ct state new goto refuse")),
		"add chain ip edgelb filter_forward { policy drop; }",
		"add table ip edgelb { flags dormant; }",
		"add chain ip edgelb foreign\nadd set ip edgelb foreign { type ipv4_addr; }",
		"delete chain ip edgelb filter_output\nadd chain ip edgelb filter_output",
		"delete table netdev edgelb",
	} {
		run(t, damage, "nft", "-f", "-")
		if drifted, _ := backend.Drifted(t.Context()); !drifted || !mustSync(t, backend, rules) {
			t.Errorf("%q: noticed %t, and nothing was written", damage, drifted)
		}
		if diff := cmp.Diff(want, listing(t)); diff != "" {
			t.Fatalf("%q (-before +after the repair):\n%s", damage, diff)
		}
	}
}

func TestALargeWriteIsNotDriftAndHidesNone(t *testing.T) {
	backend, _ := start(t)
	write := func(others string) func() error {
		return func() error {
			if others != "" {
				run(t, others, "nft", "-f", "-")
			}
			tx := backend.nft.NewTransaction()
			tx.Add(&knftables.Table{Family: knftables.IPv4Family, Name: TableName})
			tx.Add(&knftables.Chain{Family: knftables.IPv4Family, Table: TableName, Name: "large"})
			tx.Delete(&knftables.Chain{Family: knftables.IPv4Family, Table: TableName, Name: "large"})
			_, err := backend.Pin([]plan.Pin{{Protocol: model.UDP, Client: netip.MustParseAddrPort("198.51.100.1:1"), Service: netip.MustParseAddrPort("203.0.113.1:1")}})
			return errors.Join(err, backend.nft.Run(t.Context(), tx.String()))
		}
	}
	for _, others := range []string{"", "flush map ip edgelb outside"} {
		if err := backend.watcher.runNFT(largeScript+1, write(others)); err != nil {
			t.Fatal(err)
		}
		if drifted, _ := backend.Drifted(t.Context()); drifted != (others != "") {
			t.Errorf("beside %q, drift is %t", others, drifted)
		}
	}
	backend.watcher.reset()
	run(t, "flush map ip6 edgelb outside", "nft", "-f", "-")
	if drifted, _ := backend.Drifted(t.Context()); !drifted {
		t.Error("it does not listen again")
	}
}

// observeEgress routes the services' addresses to the tunnel, and notes the MAC and source port of what leaves for port 1000.
func observeEgress(t *testing.T) {
	t.Helper()
	run(t, "address add 198.51.100.1/32 dev edgelb0\naddress add 2001:db8::1/128 dev edgelb0 nodad\n", "ip", "-batch", "-")
	run(t, `table netdev observer {
		set seen { type ether_addr . inet_service; flags dynamic; }
		chain egress { type filter hook egress device edgelb0 priority 10; udp dport 1000 add @seen { ether daddr . udp sport }; }
	}
	flush chain ip edgelb nat_output
	flush chain ip edgelb filter_output
	flush chain ip6 edgelb nat_output
	flush chain ip6 edgelb filter_output`, "nft", "-f", "-")
	t.Cleanup(func() {
		if err := exec.Command("nft", "delete table netdev observer").Run(); err != nil {
			t.Error(err)
		}
	})
	for _, address := range services {
		run(t, "", "ip", "route", "add", address.String(), "dev", "edgelb0")
	}
}

func TestDirectFlowsFollowSharesThatARouteCannotHold(t *testing.T) {
	backend, rules := start(t)
	for _, address := range services {
		frontend := rules.Frontends[plan.FrontendKey{Address: address, Protocol: model.UDP, Port: 1000}]
		frontend.Affinity = 0
		frontend.ECMP = &plan.ECMP{Nodes: frontend.ECMP.Nodes, Live: frontend.ECMP.Live, Exact: []plan.NextHop{{Node: "edge2", Weight: 9000}, {Node: "worker1", Weight: 1000}}}
	}
	mustSync(t, backend, rules)
	observeEgress(t)

	const flows = 1000
	for _, address := range services {
		run(t, "", "nft", "flush set netdev observer seen")
		for port := range flows {
			conn, err := net.DialUDP("udp", &net.UDPAddr{Port: 2000 + port}, net.UDPAddrFromAddrPort(netip.AddrPortFrom(address, 1000)))
			if err != nil {
				t.Fatal(err)
			}
			_, _ = conn.Write(make([]byte, 100)) // a loss shows in the count
			_ = conn.Close()
		}
		seen := run(t, "", "nft", "list set netdev observer seen")
		large, small := strings.Count(seen, model.NodeName("edge2").MAC().String()), strings.Count(seen, model.NodeName("worker1").MAC().String())
		if large+small != flows || small < 70 || small > 130 {
			t.Errorf("%s: %d flows split %d to %d, want about 9 to 1", address, flows, large, small)
		}
	}
}

// The key that Pin computes must be the one that the kernel computes from a packet.
func TestAPinFromAWorkerSteersThePacket(t *testing.T) {
	backend, _ := start(t)
	pinned := model.NodeName("worker1").MAC()
	observeEgress(t)
	for _, address := range services {
		service := netip.AddrPortFrom(address, 1000)
		conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(service))
		if err != nil {
			t.Fatal(err)
		}
		client := netip.MustParseAddrPort(conn.LocalAddr().String())
		for _, node := range []model.MAC{model.NodeName("edge2").MAC(), pinned} { // the second replaces the first
			if _, err := backend.Pin([]plan.Pin{{Protocol: model.UDP, Client: client, Service: service, Node: node}}); err != nil {
				t.Fatal(err)
			}
		}
		// A kernel that looks for the ports too far on gets them right in a packet that ends before that.
		_, err = conn.Write(make([]byte, 100))
		if seen := run(t, "", "nft", "list", "set", "netdev", "observer", "seen"); err != nil || !strings.Contains(seen, fmt.Sprintf("%s . %d", pinned, client.Port())) {
			t.Errorf("a datagram to %s did not leave for %s: %v\n%s", service, pinned, err, seen)
		}
		_ = conn.Close()
	}
}
