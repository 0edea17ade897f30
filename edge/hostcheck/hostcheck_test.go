package hostcheck

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/edgelb/edgelb/edge/dataplane/routing"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
	"github.com/edgelb/edgelb/test/netspace"
)

// testNode is a worker with one edge on its link.
type testNode struct {
	*netspace.Space
	edge  *netspace.Space
	input Input
}

func newTestNode(t *testing.T) *testNode {
	n := &testNode{Space: netspace.New(t), edge: netspace.New(t)}
	netspace.Link(t, "eth0", n.Space, n.edge)
	n.IP(t, "address add 10.0.0.1/24 dev eth0", "address add fd00::1/64 dev eth0 nodad", "rule add priority 90 fwmark 1/0x3f table 8401")
	n.edge.IP(t, "address add 10.0.0.2/24 dev eth0", "address add fd00::2/64 dev eth0 nodad")
	n.Run(t, "", "sysctl", "-w", "net.ipv4.conf.all.forwarding=1", "net.ipv6.conf.all.forwarding=1")
	self := netip.MustParseAddr("10.0.0.1")
	n.input = Input{
		Config:    model.Config{Families: []model.Family{model.IPv4, model.IPv6}, Marks: model.Marks{Mask: 0x3f, Masquerade: 0x40, Owner: 0x1000}},
		Sysctls:   "/proc/sys/net",
		Addresses: []netip.Addr{self, netip.MustParseAddr("fd00::1")},
		Machine:   model.Machine{UplinkMTU: 1500},
		Tunnel:    &plan.Tunnel{Address: self, Port: 8479, MTU: 1450, OverlayMTU: 1450, Nodes: []plan.RemoteNode{{Name: "edge1", ID: 1, Underlay: self.Next()}}},
	}
	return n
}

func (n *testNode) check() (results []Result) {
	_ = n.Do(func() error { results = new(Checker).Run(context.Background(), n.input); return nil })
	return results
}

func shell(script string) func(*testing.T, *testNode) {
	return func(t *testing.T, n *testNode) { n.Run(t, "", "sh", "-ec", script) }
}

func nft(chain string) func(*testing.T, *testNode) {
	return func(t *testing.T, n *testNode) {
		n.Run(t, "table inet other {\nchain c {\n"+chain+"\n}\n}\n", "nft", "-f", "-")
	}
}

func podBridge(callIPTables int) func(*testing.T, *testNode) {
	return func(t *testing.T, n *testNode) {
		n.input.LocalPods = []netip.Prefix{netip.MustParsePrefix("10.244.1.0/24")}
		n.IP(t, "link add cni0 type bridge", "address add 10.244.1.1/24 dev cni0")
		n.Run(t, "", "sysctl", "-w", fmt.Sprint("net.bridge.bridge-nf-call-iptables=", callIPTables))
	}
}

func TestWhoServesClusterIPs(t *testing.T) {
	for _, row := range []struct {
		rules        string
		serviceProxy bool
		dataplane    model.Dataplane
		want         string
	}{
		{"true", true, model.NFTables, ""},
		{"nft 'table ip kube-proxy { chain services { accept; }; }'", true, model.NFTables, ServedByEdgelb},
		{"iptables-nft -t nat -N KUBE-SERVICES; iptables-nft -t nat -A KUBE-SERVICES", false, model.NFTables, ServedByKubeProxy},
		{"iptables-legacy -t nat -N KUBE-SERVICES; iptables-legacy -t nat -A KUBE-SERVICES -j RETURN", true, model.IPTables, ServedByEither},
	} {
		n := newTestNode(t)
		shell(row.rules)(t, n)
		n.input.Config.ServiceProxy, n.input.Config.Dataplane = row.serviceProxy, row.dataplane
		results := n.check()
		if got := results[slices.IndexFunc(results, func(r Result) bool { return r.Name == ClusterIPs })]; got.Value != row.want || !got.OK {
			t.Errorf("after %s: got %+v, want %q", row.rules, got, row.want)
		}
	}
}

func TestEachFaultFailsItsOwnCheck(t *testing.T) {
	for _, row := range []struct {
		name          string
		prepare       func(*testing.T, *testNode)
		failing, want string
	}{
		{name: "a sound node", prepare: shell("true")},
		{name: "marks in other bits, and edgelb's own", prepare: shell(`
			iptables-nft -t mangle -A PREROUTING -m mark --mark 1 -j MARK --set-xmark 0x4000/0x4000
			iptables-legacy -t mangle -N EDGELB-X; iptables-legacy -t mangle -A EDGELB-X -j CONNMARK --set-xmark 1/0x7f
			iptables-nft -P FORWARD DROP
			nft 'table ip edgelb { chain c { meta mark set 1; }; }; table ip other { chain c { tcp dport 1 meta mark set meta mark | 0x40; ct mark set meta mark; }; }'
			ip rule add priority 9 fwmark 0x200/0xf00 table 2004; ip rule add priority 100 from 10.244.0.0/16 table 7`)},
		{name: "an edge that answers no echo at all", prepare: func(t *testing.T, n *testNode) {
			n.edge.Run(t, "", "sysctl", "-w", "net.ipv4.icmp_echo_ignore_all=1")
		}},
		{name: "an old kernel on a worker", prepare: func(_ *testing.T, n *testNode) { n.input.Config.Lacks.HashSeed = true }},
		{"an old kernel on an edge", func(_ *testing.T, n *testNode) { n.input.Config.Lacks.HashSeed, n.input.Tunnel.Edge = true, true }, Kernel, "Linux 6.11"},
		{"no IPv6 forwarding", shell("sysctl -w net.ipv6.conf.all.forwarding=0"), Forwarding, "net.ipv6.conf.all.forwarding=1"},
		{"no forwarding on the uplink", shell("sysctl -w net.ipv4.conf.eth0.forwarding=0"), Forwarding, "net.ipv4.conf.eth0.forwarding=1"},
		{"a narrow path", func(t *testing.T, n *testNode) { n.edge.IP(t, "link set eth0 mtu 1400") }, MTU, "1500 bytes, the uplink's MTU, are lost between here and edge1"},
		{"a narrow IPv6 path", func(t *testing.T, n *testNode) {
			n.input.Tunnel.Address, n.input.Tunnel.Nodes[0].Underlay = n.input.Addresses[1], n.input.Addresses[1].Next()
			n.edge.IP(t, "link set eth0 mtu 1400")
		}, MTU, "between here and edge1"},
		{"a tunnel too small for IPv6", func(_ *testing.T, n *testNode) { n.input.Machine.UplinkMTU, n.input.Tunnel.OverlayMTU = 1300, 1250 }, MTU, "raise it to 1330"},
		{"nft sets a bit", nft("meta mark set meta mark | 0x4"), MarkBits, `chain "c" of inet table "other" sets packet mark bits 0x4`},
		{"nft sets the conntrack mark", nft("ct mark set 0x140"), MarkBits, "bits 0x40, which are edgelb's; move edgelb to free bits, with --mark-mask=0x7e00 --masquerade-bit=15 --owner-bit=16"},
		{"nft sets the owner bit", nft("meta mark set meta mark | 0x1000"), MarkBits, "bits 0x1000"},
		{"iptables-nft sets a bit", shell("iptables-nft -t mangle -A OUTPUT -j MARK --set-xmark 2/2"), MarkBits, `"OUTPUT" of ip table "mangle" sets packet mark bits 0x2`},
		{"iptables-legacy sets a bit", shell("iptables-legacy -t mangle -A FORWARD -j MARK --set-mark 3"), MarkBits, `"FORWARD" of iptables-legacy table "mangle"`},
		{"ip6tables-legacy sets a bit", shell("ip6tables-legacy -N VPN; ip6tables-legacy -A VPN -p tcp -j CONNMARK --set-mark 8"), MarkBits, `"VPN" of iptables-legacy table "filter" sets conntrack mark bits 0x8`},
		{"a VPN's policy rule", shell("ip rule add priority 32000 not fwmark 0xca6c table 51820"), MarkBits, "priority 32000 matches mark bits 0x2c"},
		{"a policy rule ahead of ours", shell("ip rule add priority 50 from 10.244.0.0/16 table 7"), ReturnPath, "priority 50, for table 7"},
		{"Calico's eBPF data plane", shell("ip link add bpfin.cali type veth peer name bpfout.cali"), ReturnPath, "Calico"},
		{"Cilium", shell("ip link add cilium_host type veth peer name cilium_net"), CNI, "set Cilium's devices"},
		{"a pod bridge past netfilter", podBridge(0), Bridge, "bridge-nf-call-iptables"},
		{name: "a pod bridge through netfilter", prepare: podBridge(1)},
		{"a firewall", nft("type filter hook input priority 0; udp dport 8479 drop;"), Firewall, `rule 1 of chain "c" in inet table "other" stops the tunnel`},
	} {
		t.Run(row.name, func(t *testing.T) {
			t.Parallel()
			n := newTestNode(t)
			row.prepare(t, n)

			results := n.check()

			for _, result := range results {
				failing := result.Name == row.failing
				if result.OK == failing || failing && !strings.Contains(result.Message+"; "+result.Fix, row.want) || result.Unchecked || failing && result.Fix == "" {
					t.Errorf("got %+v; want only %q to fail, with %q", result, row.failing, row.want)
				}
			}
			if again := n.check(); !reflect.DeepEqual(results, again) {
				t.Errorf("the results went from\n%v\nto\n%v", results, again)
			}
		})
	}
}

func TestConntrackResultDoesNotFlap(t *testing.T) {
	folder := t.TempDir()
	write := func(name string, value int) {
		_ = os.Mkdir(filepath.Join(folder, "netfilter"), 0o700)
		if err := os.WriteFile(filepath.Join(folder, "netfilter", name), fmt.Appendln(nil, value), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write("nf_conntrack_max", 1000)
	var checker Checker
	messages := map[string]bool{}
	for _, step := range []struct {
		used int
		ok   bool
	}{{0, true}, {799, true}, {800, false}, {750, false}, {1000, false}, {699, true}, {750, true}} {
		write("nf_conntrack_count", step.used)
		result := checker.conntrack(routing.Sysctls(folder))
		if messages[result.Message] = true; result.OK != step.ok {
			t.Errorf("with %d entries: %+v", step.used, result)
		}
	}
	if len(messages) != 2 {
		t.Errorf("got the messages %v, want one for each outcome", messages)
	}
}

func FuzzMarkWrites(f *testing.F) {
	f.Add([]byte("\x10\x00\x01\x80\x09\x00\x01\x00meta\x00\x00\x00\x00"))
	f.Fuzz(func(t *testing.T, expressions []byte) {
		if writes := markWrites(expressions); len(writes) > len(expressions)/4 {
			t.Errorf("%d writes in %d bytes", len(writes), len(expressions))
		}
	})
}
