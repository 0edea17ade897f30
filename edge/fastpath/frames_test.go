package fastpath

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"github.com/edgelb/edgelb/edge/model"
)

var be = binary.BigEndian

const (
	fin, syn, rst, psh, ack = 0x01, 0x02, 0x04, 0x08, 0x10

	ethernetSize, vxlanSize = 14, 30
	tunnelPort              = 8479
)

// segment describes a TCP or UDP packet.
type segment struct {
	protocol   model.Protocol
	from, to   netip.AddrPort
	ttl, tos   uint8
	flags      uint8
	seq, ack   uint32
	payload    []byte
	noChecksum bool
}

func (s segment) with(edit func(*segment)) segment {
	edit(&s)
	return s
}

func (s segment) hopped() segment { return s.with(func(s *segment) { s.ttl-- }) }

func checksum(parts ...[]byte) uint16 {
	var sum uint32
	for pair := range slices.Chunk(append(slices.Concat(parts...), 0), 2) {
		if len(pair) == 2 {
			sum += uint32(be.Uint16(pair))
		}
	}
	for sum > 0xffff {
		sum = sum&0xffff + sum>>16
	}
	return ^uint16(sum)
}

func (s segment) bytes() []byte {
	l4 := be.AppendUint16(be.AppendUint16(nil, s.from.Port()), s.to.Port())
	if s.protocol == model.TCP {
		l4 = append(be.AppendUint32(be.AppendUint32(l4, s.seq), s.ack), 5<<4, s.flags, 0xff, 0xff, 0, 0, 0, 0)
	} else {
		l4 = append(be.AppendUint16(l4, uint16(8+len(s.payload))), 0, 0)
	}
	l4 = append(l4, s.payload...)
	var ip []byte
	if s.to.Addr().Is4() {
		ip = append(be.AppendUint16([]byte{0x45, s.tos}, uint16(20+len(l4))), 0, 0, 0, 0, s.ttl, byte(s.protocol), 0, 0)
	} else {
		ip = append(be.AppendUint16(be.AppendUint32(nil, 6<<28|uint32(s.tos)<<20), uint16(len(l4))), byte(s.protocol), s.ttl)
	}
	packet := slices.Concat(ip, s.from.Addr().AsSlice(), s.to.Addr().AsSlice(), l4)
	if seal(packet); s.noChecksum {
		_, _, field := transportOf(packet)
		clear(field)
	}
	return packet
}

// transportOf finds in a packet, as far as it can, the pseudo-header, what that covers, and the checksum's place.
func transportOf(packet []byte) (pseudo, l4, field []byte) {
	header, end, protocol, addresses := 0, 0, byte(0), []byte(nil)
	switch {
	case len(packet) >= 20 && packet[0]>>4 == 4:
		header, end, protocol, addresses = 4*int(packet[0]&0xf), int(be.Uint16(packet[2:])), packet[9], packet[12:20]
	case len(packet) >= 40:
		header, end, protocol, addresses = 40, 40+int(be.Uint16(packet[4:])), packet[6], packet[8:40]
	}
	at, known := map[model.Protocol]int{model.TCP: 16, model.UDP: 6}[model.Protocol(protocol)]
	if !known || end > len(packet) || header+at+2 > end {
		return nil, nil, nil
	}
	return be.AppendUint16(append(slices.Clone(addresses), 0, protocol), uint16(end-header)), packet[header:end], packet[header+at:][:2]
}

// seal corrects a packet's checksums.
func seal(packet []byte) {
	if pseudo, l4, field := transportOf(packet); field != nil {
		clear(field)
		sum := checksum(pseudo, l4)
		if sum == 0 && pseudo[len(pseudo)-3] == byte(model.UDP) {
			sum = 0xffff
		}
		be.PutUint16(field, sum)
	}
	if len(packet) >= 20 && packet[0]>>4 == 4 {
		clear(packet[10:12])
		be.PutUint16(packet[10:], checksum(packet[:max(20, min(len(packet), 4*int(packet[0]&0xf)))]))
	}
}

func frame(to, from model.MAC, packet []byte) []byte {
	etherType := []byte{0x86, 0xdd}
	if packet[0]>>4 == 4 {
		etherType = []byte{0x08, 0x00}
	}
	return slices.Concat(to[:], from[:], etherType, packet)
}

// tunnelled returns the outer packet of a frame.
func tunnelled(from, to netip.Addr, inner []byte) segment {
	return segment{
		protocol: model.UDP, from: netip.AddrPortFrom(from, 50000), to: netip.AddrPortFrom(to, tunnelPort), ttl: 64, noChecksum: to.Is4(),
		payload: slices.Concat([]byte{8, 0, 0, 0, 0, 0xed, 0x6e, 0}, inner),
	}
}

// canonical takes out of a frame what the sender is free to choose: padding, and a tunnel's source port, id and
// checksums. It fails if one of those checksums is wrong.
func canonical(sent []byte) ([]byte, error) {
	packet := slices.Clone(sent[ethernetSize:])
	pseudo, l4, field := transportOf(packet)
	switch {
	case field == nil:
		return sent, nil
	case be.Uint16(l4[2:]) != tunnelPort || len(l4) < vxlanSize:
		return slices.Concat(sent[:ethernetSize], packet[:cap(packet)-cap(l4)+len(l4)]), nil
	}
	v4 := packet[0]>>4 == 4
	if v4 && checksum(packet[:20]) != 0 || (!v4 || be.Uint16(field) != 0) && checksum(pseudo, l4) != 0 || int(be.Uint16(l4[4:])) != len(l4) {
		return nil, fmt.Errorf("the outer checksum or length is wrong in %x", sent)
	}
	inner, err := canonical(l4[16:])
	// These are the version and TOS, then from the fragment field or the next header on, the port, and VXLAN's header.
	outer := slices.Concat(packet[:2], packet[6:10], packet[12:20])
	if !v4 {
		outer = slices.Concat(packet[:2], packet[6:40])
	}
	return slices.Concat(sent[:ethernetSize], outer, l4[2:4], l4[8:16], inner), err
}
