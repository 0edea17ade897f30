// Package wire puts crafted IPv4 frames on a node's link, times what the node
// does with them, and checks what comes out.
//
// A veth's receiver runs in the sender's system call, so the node's work is
// part of the sending thread's CPU time.
package wire

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/test/lab"
)

const (
	ethernetSize = 14
	ipSize       = 20
	udpSize      = 8
	tunnelSize   = ethernetSize + ipSize + udpSize + 8
	dataSize     = 64

	tcpChecksumAt = 16
	udpChecksumAt = 6
)

var be = binary.BigEndian

// A Tag ends each frame, so that a Sink can tell it from the lab's own traffic.
type Tag [8]byte

// A Packet is a UDP datagram, or a TCP segment with timestamps.
type Packet struct {
	From, To netip.AddrPort
	Protocol model.Protocol
	Tag      Tag
	// Bare leaves out the 64 bytes of data, as a handshake does.
	Bare     bool
	Flags    uint8
	Seq, Ack uint32
}

// Reply returns the packet that answers this one, with the same flags.
func (p Packet) Reply() Packet {
	p.From, p.To, p.Seq, p.Ack = p.To, p.From, p.Ack, p.Seq
	return p
}

func (p Packet) bytes() []byte {
	plain := lab.Packet{From: p.From, To: p.To, Protocol: uint8(p.Protocol), Flags: p.Flags, Seq: p.Seq, Ack: p.Ack}
	if !p.Bare {
		plain.Payload = append(make([]byte, dataSize-len(p.Tag), dataSize), p.Tag[:]...)
	}
	if p.Protocol != model.TCP {
		return plain.Bytes()
	}
	// The timestamps are the tag, so that a bare segment ends with it too.
	const optionWords = 3
	plain.Payload = slices.Concat([]byte{1, 1, 8, 10}, p.Tag[:], plain.Payload)
	b := plain.Bytes()
	segment := b[ipSize:]
	segment[12] += optionWords << 4
	be.PutUint16(segment[tcpChecksumAt:], ^fold(uint32(^be.Uint16(segment[tcpChecksumAt:]))+optionWords<<12))
	return b
}

// A Link is the headers that take a packet from one host to the next.
type Link struct {
	From, To model.MAC
	Tunnel   *Tunnel
}

// A Tunnel is VXLAN.
type Tunnel struct {
	From, To       netip.Addr
	FromMAC, ToMAC model.MAC
	Port           uint16
	VNI            uint32
}

// Back returns the opposite direction.
func (l Link) Back() Link {
	back := Link{From: l.To, To: l.From}
	if t := l.Tunnel; t != nil {
		back.Tunnel = &Tunnel{t.To, t.From, t.ToMAC, t.FromMAC, t.Port, t.VNI}
	}
	return back
}

// Frame returns the packet as it is on the link.
func (l Link) Frame(p Packet) []byte {
	frame := p.bytes()
	if t := l.Tunnel; t != nil {
		const firstEphemeral = 32768
		header := be.AppendUint32([]byte{0x08, 0, 0, 0}, t.VNI<<8)
		frame = lab.Packet{
			From: lab.At(t.From, firstEphemeral|p.To.Port()), To: lab.At(t.To, t.Port), Protocol: unix.IPPROTO_UDP,
			Payload: append(header, inEthernet(t.FromMAC, t.ToMAC, frame)...),
		}.Bytes()
	}
	return inEthernet(l.From, l.To, frame)
}

func inEthernet(from, to model.MAC, packet []byte) []byte {
	return slices.Concat(to[:], from[:], be.AppendUint16(nil, unix.ETH_P_IP), packet)
}

// headers returns the offsets of a frame's IP headers, the packet's own first.
func (l Link) headers() []int {
	if l.Tunnel != nil {
		return []int{tunnelSize + ethernetSize, ethernetSize}
	}
	return []int{ethernetSize}
}

// Addresses reads the source and the destination of the packet in a frame.
func (l Link) Addresses(frame []byte) (from, to netip.AddrPort, err error) {
	at := l.headers()[0]
	if len(frame) < at+ipSize+udpSize {
		return from, to, fmt.Errorf("the frame %x is too short for its link", frame)
	}
	ip := frame[at:]
	return lab.At(netip.AddrFrom4([4]byte(ip[12:])), be.Uint16(ip[ipSize:])), lab.At(netip.AddrFrom4([4]byte(ip[16:])), be.Uint16(ip[ipSize+2:])), nil
}

// Check fails unless the frame is the packet on this link, with good checksums.
func (l Link) Check(frame []byte, p Packet) error {
	want := l.Frame(p)
	if len(frame) != len(want) || !bytes.Equal(l.fixed(frame, p.Protocol), l.fixed(want, p.Protocol)) {
		return fmt.Errorf("a frame came out as\n%x, not as\n%x", frame, want)
	}
	for _, at := range l.headers() {
		if sum(frame[at:at+ipSize]) != 0xffff {
			return fmt.Errorf("the frame %x has a bad IP checksum", frame)
		}
	}
	ip := frame[l.headers()[0]:]
	pseudoHeader := uint32(sum(ip[12:ipSize])) + uint32(p.Protocol) + uint32(len(ip)-ipSize)
	unchecked := p.Protocol == model.UDP && be.Uint16(ip[ipSize+udpChecksumAt:]) == 0
	if !unchecked && fold(pseudoHeader+uint32(sum(ip[ipSize:]))) != 0xffff {
		return fmt.Errorf("the frame %x has a bad %s checksum", frame, p.Protocol)
	}
	return nil
}

// fixed returns a copy of the frame with zeros in the fields that a node may choose, and in the checksums.
func (l Link) fixed(frame []byte, protocol model.Protocol) []byte {
	frame = slices.Clone(frame)
	for _, at := range l.headers() {
		clear(frame[at+4 : at+7])   // id and DF
		clear(frame[at+8 : at+9])   // TTL
		clear(frame[at+10 : at+12]) // checksum
	}
	if segment := frame[l.headers()[0]+ipSize:]; protocol == model.TCP {
		clear(segment[tcpChecksumAt:][:2])
	} else {
		clear(segment[udpChecksumAt:][:2])
	}
	if l.Tunnel != nil {
		outer := frame[ethernetSize+ipSize:]
		clear(outer[:2]) // source port
		clear(outer[udpChecksumAt:][:2])
	}
	return frame
}

// sum is that of RFC 1071, for an even number of bytes.
func sum(b []byte) uint16 {
	var total uint32
	for i := 0; i < len(b); i += 2 {
		total += uint32(be.Uint16(b[i:]))
	}
	return fold(total)
}

func fold(total uint32) uint16 {
	for total > 0xffff {
		total = total>>16 + total&0xffff
	}
	return uint16(total)
}
