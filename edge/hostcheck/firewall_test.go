package hostcheck

import (
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

func (n *testNode) firewall(t *testing.T) (result Result) {
	t.Helper()
	if err := n.Do(func() (err error) { result, err = firewall(n.input); return err }); err != nil {
		t.Fatal(err)
	}
	return result
}

// tunnelPasses asks the kernel.
func (n *testNode) tunnelPasses(t *testing.T, wait time.Duration) bool {
	t.Helper()
	var listener, sender *net.UDPConn
	to := net.UDPAddrFromAddrPort(netip.AddrPortFrom(n.input.Tunnel.Address, n.input.Tunnel.Port))
	if err := n.Do(func() (err error) { listener, err = net.ListenUDP("udp", to); return err }); err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if err := n.edge.Do(func() (err error) { sender, err = net.DialUDP("udp", nil, to); return err }); err != nil {
		t.Fatal(err)
	}
	defer sender.Close()
	_, _ = sender.Write([]byte{0})
	_ = listener.SetReadDeadline(time.Now().Add(wait))
	_, err := listener.Read(make([]byte, 1))
	return err == nil
}

func TestTheFirewallCheckAgreesWithTheKernel(t *testing.T) {
	input := func(policy, rules, more string) string {
		return "nft 'table inet wall { " + more + " chain in { type filter hook input priority 0; policy " + policy + "; " + rules + " }; }'"
	}
	for name, row := range map[string]struct{ script, blocker string }{
		"a drop policy":          {input("drop", "ct state { established, related } accept; iif lo accept; tcp dport 22 accept;", ""), `the drop policy of chain "in"`},
		"a closing reject":       {input("accept", "ct state vmap { established : accept, invalid : drop }; jump zone;", "chain zone { counter; log; reject; };"), `rule 3 of chain "zone"`},
		"only new flows":         {input("drop", "ct state new accept;", ""), "the drop policy"},
		"a range of ports":       {input("drop", "udp dport { 53, 8000-9000 } accept;", ""), ""},
		"ranges beside the port": {input("drop", "udp dport { 8000-8478, 8480-9000 } accept; udp dport 1-1024 accept;", ""), "the drop policy"},
		"the nodes' subnet":      {input("drop", "ip saddr @nodes accept;", "set nodes { type ipv4_addr; flags interval; elements = { 10.0.0.0/24 }; };"), ""},
		"another subnet":         {input("drop", "ip saddr 10.0.1.0/24 accept; ip6 saddr ::/0 accept;", ""), "the drop policy"},
		"a zone by device":       {input("accept", `iifname "eth*" goto open; drop;`, "chain open { return; };"), ""},
		"a test it cannot read":  {input("drop", "limit rate 100/second accept;", ""), ""},
		"a drop it cannot read":  {input("accept", "fib saddr oif missing drop;", ""), ""},
		"a mark from earlier":    {input("drop", "meta mark 0x10000 accept;", "chain pre { type filter hook prerouting priority -150; udp dport 8479 meta mark set 0x10000; };"), ""},
		"a mark for others":      {input("drop", "meta mark & 0x10000 != 0 accept;", "chain pre { type filter hook prerouting priority -150; udp dport 53 meta mark set 0x10000; };"), "the drop policy"},
		"iptables' policy": {`iptables-nft -P INPUT DROP; iptables-nft -A INPUT -m conntrack --ctstate NEW,ESTABLISHED -j ACCEPT
			iptables-nft -A INPUT -p udp -m multiport --dports 53,8480:9000 -j ACCEPT; iptables-nft -A INPUT -p icmp --icmp-type 3 -j ACCEPT`, `the drop policy of chain "INPUT"`},
		"iptables' reject": {`iptables-nft -A INPUT -p tcp --dport 8479 -j ACCEPT; iptables-nft -A INPUT -m comment --comment last -j REJECT`, `rule 2 of chain "INPUT"`},
		"iptables' local addresses": {`iptables-nft -P INPUT DROP; iptables-nft -N local; iptables-nft -A INPUT -j local
			iptables-nft -A local -m addrtype --dst-type LOCAL -j RETURN; iptables-nft -A local -j DROP`, `the drop policy of chain "INPUT"`},
		"iptables' untracked": {`iptables-nft -P INPUT DROP; iptables-nft -A INPUT -m conntrack --ctstate UNTRACKED -j ACCEPT`, ""},
		"iptables' marks": {`iptables-nft -A INPUT -p udp -m multiport --dports 53,8000:9000 -j MARK --set-xmark 0x10000/0x10000
			iptables-nft -A INPUT -m mark ! --mark 0x10000/0x10000 -j DROP`, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newTestNode(t)
			n.Run(t, "", "nft", "table ip edgelb { chain raw { type filter hook prerouting priority raw; udp dport 8479 notrack; }; }")
			n.Run(t, "", "sh", "-ec", row.script)

			result := n.firewall(t)

			blocked := strings.Contains(result.Message, "the tunnel (UDP port 8479)")
			if blocked != (row.blocker != "") || !strings.Contains(result.Message, row.blocker) {
				t.Fatalf("got %+v, want the blocker %q", result, row.blocker)
			}
			if blocked && n.tunnelPasses(t, 200*time.Millisecond) {
				t.Fatal("the kernel lets the tunnel pass")
			}
			n.Run(t, "", "sh", "-ec", strings.Join(result.Commands, "\n"))
			if after := n.firewall(t); !after.OK || !n.tunnelPasses(t, time.Minute) {
				t.Errorf("after %q got %+v, want the tunnel to pass", result.Commands, after)
			}
		})
	}
}

// This is how firewalld ends its forward chain.
func TestAClosingRejectStopsWhatIsNotTranslated(t *testing.T) {
	n := newTestNode(t)
	n.Run(t, "", "nft", `table inet wall { chain on { type filter hook forward priority 10; ct status dnat accept; ip saddr 10.244.0.0/16 accept; iifname "eth0" oifname "eth0" accept; reject; }; }`)
	pod := netip.MustParseAddrPort("10.0.0.9:8080")
	set := &plan.EndpointSet{Endpoints: []plan.WeightedEndpoint{{AddrPort: pod}}}
	for want, frontend := range map[string]plan.Frontend{
		"": {Announced: true, Outside: set, FromEdge: set},
		`rule 4 of chain "on" in inet table "wall" stops traffic from edges to pods`:          {Hosted: []netip.AddrPort{pod}},
		`rule 4 of chain "on" in inet table "wall" stops traffic from clients to other nodes`: {ECMP: &plan.ECMP{}},
	} {
		frontend.FrontendKey = plan.FrontendKey{Address: netip.MustParseAddr("192.0.2.1"), Protocol: model.TCP, Port: 80}
		n.input.Frontends = []*plan.Frontend{&frontend}
		if got := n.firewall(t); got.OK != (want == "") || !got.OK && got.Message != want {
			t.Errorf("got %+v, want %q", got, want)
		}
	}
}

func TestAnOddChainNameGetsNoCommand(t *testing.T) {
	n := newTestNode(t)
	n.Run(t, "", "sh", "-ec", `iptables-nft -N 'a;b'; iptables-nft -A 'a;b' -j DROP; iptables-nft -A INPUT -j 'a;b'`)
	if got := n.firewall(t); got.OK || !strings.Contains(got.Message, `"a;b"`) || got.Commands != nil {
		t.Errorf("got %+v", got)
	}
}

func FuzzEvaluation(f *testing.F) {
	for _, name := range []string{"meta", "payload", "ct", "bitwise", "cmp", "range", "lookup", "match", "target", "immediate"} {
		f.Add(name, []byte("\x08\x00\x01\x00\x00\x00\x00\x01\x08\x00\x02\x00\xff\xff\xff\xff"))
	}
	f.Fuzz(func(t *testing.T, name string, fields []byte) {
		e := evaluation{packet: packet{family: model.IPv4, port: 80}, tracked: true, elements: func(string) ([]element, bool) { return []element{{key: fields}}, true }}
		if got := max(e.step(name, fields), e.xtMatch(name, 1, fields), e.run(fields)); got > yes {
			t.Errorf("got the truth %d", got)
		}
	})
}
