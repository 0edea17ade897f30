package iptables

import (
	"net"
	"net/netip"
	"syscall"
	"testing"

	"github.com/edgelb/edgelb/edge/dataplane"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// stranger sends from an address that is not the node's, as a SYN proxy does. The node itself has no limits.
var stranger = net.Dialer{
	LocalAddr: &net.UDPAddr{IP: net.IPv4(198, 51, 100, 1)},
	Control: func(_, _ string, socket syscall.RawConn) error {
		return socket.Control(func(fd uintptr) { _ = syscall.SetsockoptInt(int(fd), syscall.SOL_IP, syscall.IP_TRANSPARENT, 1) })
	},
}

func TestLimitsSpanAServicesPortsAndCountersOutliveAChange(t *testing.T) {
	for name, test := range map[string]struct {
		limits    model.Limits
		wantDrops dataplane.Counters
	}{
		"open": {model.Limits{Open: 1}, dataplane.Counters{ExcessDrops: 1}},
		"rate": {model.Limits{NewPerSecond: 1}, dataplane.Counters{RateDrops: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			onEachVariant(t, func(t *testing.T, _ variant) {
				must(run(t.Context(), "link set lo up\naddress add 192.0.2.1/24 dev lo\nroute add default dev lo\n", "ip", "-batch", "-"))(t)
				pod := must(net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(192, 0, 2, 2)}))(t)
				defer pod.Close()
				endpoint := plan.WeightedEndpoint{AddrPort: netip.MustParseAddrPort(pod.LocalAddr().String()), Weight: 1}

				rules := clusterIPs(0)
				frontend := func(port uint16, endpoints ...plan.WeightedEndpoint) *plan.Frontend {
					key := plan.FrontendKey{Address: netip.MustParseAddr("192.0.2.9"), Protocol: model.UDP, Port: port}
					return &plan.Frontend{FrontendKey: key, Limits: test.limits, Outside: &plan.EndpointSet{Source: plan.SourceKeep, Endpoints: endpoints}}
				}
				first, second := frontend(53, endpoint), frontend(54, endpoint)
				replace(rules, first)
				replace(rules, second)
				backend := started(t, rules)

				send := func(f *plan.Frontend) error {
					socket := must(stranger.Dial("udp4", netip.AddrPortFrom(f.Address, f.Port).String()))(t)
					t.Cleanup(func() { _ = socket.Close() })
					_, err := socket.Write([]byte("ping"))
					return err
				}
				if firstErr, secondErr := send(first), send(second); firstErr != nil || secondErr == nil {
					t.Fatalf("want the second flow dropped, got %v and %v", firstErr, secondErr)
				}
				_, client, err := pod.ReadFromUDP(make([]byte, 16))
				must(0, err)(t)
				must(pod.WriteToUDP([]byte("longer pong"), client))(t)
				must(0, backend.Apply(t.Context(), rules, replace(rules, frontend(53, endpoint, endpoint))))(t)

				counters := must(backend.Counters(t.Context(), []plan.FrontendKey{first.FrontendKey, second.FrontendKey}))(t)
				want := dataplane.Counters{Connections: 1, PacketsIn: 1, BytesIn: 32, PacketsOut: 1, BytesOut: 39}
				if counters[first.FrontendKey] != want || counters[second.FrontendKey] != test.wantDrops {
					t.Errorf("got %+v, want %+v and %+v", counters, want, test.wantDrops)
				}
			})
		})
	}
}
