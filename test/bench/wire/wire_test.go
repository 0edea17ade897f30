package wire

import (
	"net/netip"
	"testing"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/test/lab"
)

var tunnelled = Link{From: model.MAC{2, 1}, To: model.MAC{2, 2}, Tunnel: &Tunnel{
	From: netip.MustParseAddr("10.0.0.1"), To: netip.MustParseAddr("10.0.0.2"), FromMAC: model.MAC{2, 3}, ToMAC: model.MAC{2, 4}, Port: 8479, VNI: 7,
}}

func segment(client string) Packet {
	return Packet{From: netip.MustParseAddrPort(client), To: netip.MustParseAddrPort("10.244.0.1:80"), Protocol: model.TCP, Flags: lab.ACK}
}

func (p Pattern) fits(frame []byte) bool {
	for i := range p.Mask {
		if frame[i]&p.Mask[i] != p.Bits[i] {
			return false
		}
	}
	return true
}

func TestDamageIsNoticed(t *testing.T) {
	const inner = tunnelSize + ethernetSize
	packet := segment("100.64.0.1:1000")
	pattern := tunnelled.Pattern([]Packet{packet, segment("100.64.0.2:1001")})
	for name, c := range map[string]struct {
		flipped      int
		passes, fits bool
	}{
		"the tunnel's source port":      {ethernetSize + ipSize, true, true},
		"the next hop":                  {0, false, false},
		"the node":                      {ethernetSize + 19, false, false},
		"the VNI":                       {tunnelSize - 2, false, false},
		"the pod":                       {inner + 19, false, false},
		"the pod's port":                {inner + ipSize + 3, false, false},
		"another flow's client":         {inner + 15, false, true},
		"the TTL, but not the checksum": {inner + 8, false, true},
		"the TCP checksum":              {inner + ipSize + tcpChecksumAt, false, true},
	} {
		frame := tunnelled.Frame(packet)
		frame[c.flipped] ^= 1
		if err := tunnelled.Check(frame, packet); (err == nil) != c.passes {
			t.Errorf("with a change of %s, Check gives %v", name, err)
		}
		if pattern.fits(frame) != c.fits {
			t.Errorf("with a change of %s, fitting the pattern is %t", name, !c.fits)
		}
	}
}
