package lab

import (
	"encoding/binary"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// TCP flags.
const (
	FIN = 0x01
	SYN = 0x02
	RST = 0x04
	ACK = 0x10
)

var be = binary.BigEndian

// A Packet is an IP packet, crafted or captured.
type Packet struct {
	From, To netip.AddrPort
	Protocol uint8 // unix.IPPROTO_TCP and so on
	// Payload follows the TCP or UDP header, or else the IP header.
	Payload []byte

	Flags    uint8 // TCP only
	Seq, Ack uint32

	Outgoing bool // captured on its way out
	Length   int  // of a captured packet, with the IP header
}

// Bytes returns the packet with its headers and checksums.
func (p Packet) Bytes() []byte { return p.withIPHeader(p.Protocol, p.transport(), 0, 0) }

func (p Packet) transport() []byte {
	header := be.AppendUint16(be.AppendUint16(nil, p.From.Port()), p.To.Port())
	var checksumAt int
	switch p.Protocol {
	case unix.IPPROTO_TCP:
		header = append(be.AppendUint32(be.AppendUint32(header, p.Seq), p.Ack), 5<<4, p.Flags, 0xff, 0xff, 0, 0, 0, 0)
		checksumAt = 16
	case unix.IPPROTO_UDP:
		header = append(be.AppendUint16(header, uint16(8+len(p.Payload))), 0, 0)
		checksumAt = 6
	case unix.IPPROTO_ICMP, unix.IPPROTO_ICMPV6:
		header, checksumAt = nil, 2
	default:
		return p.Payload
	}
	segment := slices.Concat(header, p.Payload)
	var pseudoHeader []byte
	if p.Protocol != unix.IPPROTO_ICMP {
		pseudoHeader = be.AppendUint16(slices.Concat(p.From.Addr().AsSlice(), p.To.Addr().AsSlice(), []byte{0, p.Protocol}), uint16(len(segment)))
	}
	be.PutUint16(segment[checksumAt:], checksum(slices.Concat(pseudoHeader, segment)))
	return segment
}

func (p Packet) withIPHeader(protocol uint8, body []byte, id, fragment uint16) []byte {
	const hopLimit = 64
	addresses := slices.Concat(p.From.Addr().AsSlice(), p.To.Addr().AsSlice())
	if p.To.Addr().Is6() {
		return slices.Concat(be.AppendUint16([]byte{0x60, 0, 0, 0}, uint16(len(body))), []byte{protocol, hopLimit}, addresses, body)
	}
	header := be.AppendUint16(be.AppendUint16(be.AppendUint16([]byte{0x45, 0}, uint16(20+len(body))), id), fragment)
	header = append(append(header, hopLimit, protocol, 0, 0), addresses...)
	be.PutUint16(header[10:], checksum(header))
	return append(header, body...)
}

// checksum is that of RFC 1071, but never 0, which UDP reads as "none".
func checksum(b []byte) uint16 {
	var sum uint32
	for i, octet := range b {
		sum += uint32(octet) << (8 * (1 - i%2))
	}
	return uint16(0xffff - sum%0xffff)
}

// Fragments returns the packet in pieces that carry size bytes each, a multiple of 8.
func (p Packet) Fragments(size int) (fragments [][]byte) {
	whole, id := p.transport(), uint16(rand.Uint32()|1)
	for offset := 0; offset < len(whole); offset += size {
		piece, more := whole[offset:min(offset+size, len(whole))], uint16(0)
		if offset+size < len(whole) {
			more = 1
		}
		if p.To.Addr().Is4() {
			fragments = append(fragments, p.withIPHeader(p.Protocol, piece, id, more<<13|uint16(offset/8)))
		} else {
			header := be.AppendUint32(be.AppendUint16([]byte{p.Protocol, 0}, uint16(offset)|more), uint32(id))
			fragments = append(fragments, p.withIPHeader(unix.IPPROTO_FRAGMENT, append(header, piece...), 0, 0))
		}
	}
	return fragments
}

// TooBig returns the ICMP error that a router sends back about the packet.
func (p Packet) TooBig(router netip.Addr, mtu uint16) Packet {
	quoted := p.Bytes()
	quoted = quoted[:min(len(quoted), 128)]
	protocol, header := uint8(unix.IPPROTO_ICMPV6), []byte{2, 0, 0, 0, 0, 0}
	if router.Is4() {
		protocol, header = unix.IPPROTO_ICMP, []byte{3, 4, 0, 0, 0, 0}
	}
	return Packet{From: At(router, 0), To: At(p.From.Addr(), 0), Protocol: protocol, Payload: append(be.AppendUint16(header, mtu), quoted...)}
}

// InVXLAN returns the UDP payload that carries the packet through a tunnel.
func (p Packet) InVXLAN(vni int, from, to net.HardwareAddr) []byte {
	etherType := uint16(unix.ETH_P_IPV6)
	if p.To.Addr().Is4() {
		etherType = unix.ETH_P_IP
	}
	return slices.Concat(be.AppendUint32([]byte{0x08, 0, 0, 0}, uint32(vni)<<8), to, from, be.AppendUint16(nil, etherType), p.Bytes())
}

// parsePacket reads the headers that Packet has fields for. A later fragment has no ports.
func parsePacket(b []byte) (p Packet, ok bool) {
	var addresses []byte
	switch {
	case len(b) >= 20 && b[0]>>4 == 4 && len(b) >= int(b[0]&0xf)*4:
		p.Protocol, addresses, p.Payload = b[9], b[12:20], b[int(b[0]&0xf)*4:]
		p.Length = int(be.Uint16(b[2:]))
		if be.Uint16(b[6:])&0x1fff != 0 {
			p.Protocol = unix.IPPROTO_FRAGMENT
		}
	case len(b) >= 40 && b[0]>>4 == 6:
		p.Protocol, addresses, p.Payload = b[6], b[8:40], b[40:]
		p.Length = 40 + int(be.Uint16(b[4:]))
	default:
		return p, false
	}
	var fromPort, toPort uint16
	switch body := p.Payload; {
	case p.Protocol == unix.IPPROTO_TCP && len(body) >= 20:
		p.Seq, p.Ack, p.Flags = be.Uint32(body[4:]), be.Uint32(body[8:]), body[13]
		fromPort, toPort, p.Payload = be.Uint16(body), be.Uint16(body[2:]), body[min(int(body[12]>>4)*4, len(body)):]
	case p.Protocol == unix.IPPROTO_UDP && len(body) >= 8:
		fromPort, toPort, p.Payload = be.Uint16(body), be.Uint16(body[2:]), body[8:]
	}
	from, _ := netip.AddrFromSlice(addresses[:len(addresses)/2])
	to, _ := netip.AddrFromSlice(addresses[len(addresses)/2:])
	p.From, p.To = At(from, fromPort), At(to, toPort)
	return p, true
}
