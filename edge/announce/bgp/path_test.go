package bgp

import (
	"fmt"
	"net/netip"
	"os/exec"
	"strings"
	"testing"

	"github.com/edgelb/edgelb/edge/model"
)

func ip(t *testing.T, commands string) {
	t.Helper()
	command := exec.Command("ip", "-batch", "-")
	command.Stdin = strings.NewReader(commands)
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
}

func TestFindPath(t *testing.T) {
	ip(t, `link add up1 type veth peer up2
		link set up1 addrgenmode none up
		link set up2 addrgenmode none up
		address add 10.1.0.2/24 dev up1
		address add fd01::2/64 dev up1 nodad
		address add fd01::3/64 dev up1 nodad
		address add fe80::a/64 dev up1 nodad
		address add 10.2.0.2/24 dev up2
		address add fe80::b/64 dev up2 nodad
		address add 10.9.9.9/32 dev lo
		route add default metric 10 nexthop via 10.1.0.9 nexthop via 10.1.0.1
		route add default via 10.2.0.1 metric 20
		route add default via 10.2.0.7 table 7
		route add default via fe80::1 dev up1`)
	t.Cleanup(func() { ip(t, "link del up1\naddress del 10.9.9.9/32 dev lo") })
	address := netip.MustParseAddr
	own := []netip.Addr{address("10.1.0.2"), address("fd01::2")}

	for name, c := range map[string]struct {
		config  model.SessionConfig
		current path
		want    string
	}{
		"first uplink": {config: model.SessionConfig{Address: address("10.1.0.1")},
			want: "10.1.0.2 to 10.1.0.1, next hops 10.1.0.2 fd01::2 fe80::a"},
		"second uplink, which has no global IPv6": {config: model.SessionConfig{Address: address("10.2.0.1")},
			want: "10.2.0.2 to 10.2.0.1, next hops 10.2.0.2 fe80::b"},
		"the node's own address comes first": {config: model.SessionConfig{Address: address("fd01::1")},
			want: "fd01::2 to fd01::1, next hops 10.1.0.2 fd01::2 fe80::a"},
		"a session keeps its address": {config: model.SessionConfig{Address: address("fd01::1")},
			current: path{router: address("fd01::1"), local: address("fd01::3")},
			want:    "fd01::3 to fd01::1, next hops 10.1.0.2 fd01::3 fe80::a"},
		"multihop from a loopback": {config: model.SessionConfig{Address: address("10.7.0.1"), SourceInterface: "lo"},
			want: "10.9.9.9 to 10.7.0.1, next hops 10.9.9.9 fd01::2"},
		"a router on the link, from a loopback": {config: model.SessionConfig{Address: address("10.1.0.1"), SourceInterface: "lo"},
			want: "10.9.9.9 to 10.1.0.1, next hops 10.9.9.9 fd01::2 fe80::a"},
		"best gateway": {config: model.SessionConfig{Gateway: &model.Gateway{Family: model.IPv4}},
			want: "10.1.0.2 to 10.1.0.1, next hops 10.1.0.2 fd01::2 fe80::a"},
		"gateway of an interface": {config: model.SessionConfig{Gateway: &model.Gateway{Family: model.IPv4, Interface: "up2"}},
			want: "10.2.0.2 to 10.2.0.1, next hops 10.2.0.2 fe80::b"},
		"link-local gateway": {config: model.SessionConfig{Gateway: &model.Gateway{Family: model.IPv6}},
			want: "fe80::a%up1 to fe80::1%up1, next hops 10.1.0.2 fd01::2 fe80::a"},
	} {
		p, hops, err := findPath(c.config, own, c.current)
		got := fmt.Sprintf("%s to %s, next hops %s %s %s", p.local, p.router, hops.v4, hops.v6, hops.linkLocal)
		if got = strings.ReplaceAll(got, " invalid IP", ""); err != nil || got != c.want {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, c.want)
		}
	}
}
