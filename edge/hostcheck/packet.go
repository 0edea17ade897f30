package hostcheck

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/model"
)

// truth is the outcome of a test on data that is known in part.
type truth uint8

const (
	no truth = iota
	maybe
	yes
)

func truthOf(b bool) truth {
	if b {
		return yes
	}
	return no
}

func (t truth) negatedIf(negate bool) truth {
	if negate {
		return yes - t
	}
	return t
}

// A partial is a byte of which only some bits are known. The others read as zero.
type partial struct{ value, known byte }

type data []partial

func exactly(bytes ...byte) data {
	d := make(data, len(bytes))
	for i, b := range bytes {
		d[i] = partial{b, 0xff}
	}
	return d
}

// word is a number as a register holds it.
func word(value, known uint32) data {
	d := exactly(binary.NativeEndian.AppendUint32(nil, value&known)...)
	for i, b := range binary.NativeEndian.AppendUint32(nil, known) {
		d[i].known = b
	}
	return d
}

// cut is unknown where it reaches past the end.
func (d data) cut(offset, length int) data {
	part := make(data, length)
	copy(part, d[min(offset, len(d)):])
	return part
}

func (d data) equals(want []byte) truth {
	result := yes
	for i, p := range d.cut(0, len(want)) {
		if p.value != want[i]&p.known {
			return no
		} else if p.known != 0xff {
			result = maybe
		}
	}
	return result
}

func (d data) bytes() (bytes []byte, known bool) {
	for _, p := range d {
		bytes = append(bytes, p.value)
	}
	return bytes, !slices.ContainsFunc(d, func(p partial) bool { return p.known != 0xff })
}

// masked returns d & mask ^ xor.
func (d data) masked(mask, xor []byte) data {
	result := d.cut(0, min(len(mask), len(xor)))
	for i, p := range result {
		known := p.known | ^mask[i]
		result[i] = partial{(p.value&mask[i] ^ xor[i]) & known, known}
	}
	return result
}

// device is zero if it is not known.
type device struct {
	name  string
	index int
}

func (d device) nameData() data {
	if d.name == "" {
		return nil
	}
	name := make([]byte, unix.IFNAMSIZ)
	copy(name, d.name)
	return exactly(name...)
}

func (d device) indexData() data {
	if d.index == 0 {
		return nil
	}
	return exactly(binary.NativeEndian.AppendUint32(nil, uint32(d.index))...)
}

// The conntrack states, as nftables numbers them.
const (
	stateNew       = 0x8
	stateUntracked = 0x40
)

// A packet is the first of a flow, as far as it can be foreseen. A zero address or port is not known.
type packet struct {
	// hook is input, forward or output.
	hook     uint32
	family   model.Family
	in, out  device
	from, to netip.Addr
	protocol uint8
	// port is the destination port, or an ICMP type.
	port                  uint16
	untracked, translated bool
	// offPath is true if a strict reverse-path check fails it or its reply.
	offPath bool
}

func (p packet) isICMP() bool {
	return p.protocol == unix.IPPROTO_ICMP || p.protocol == unix.IPPROTO_ICMPV6
}

func (p packet) state() uint32 {
	if p.untracked {
		return stateUntracked
	}
	return stateNew
}

func (p packet) networkHeader() data {
	protocolAt, fromAt, toAt := 9, 12, 16
	if p.family == model.IPv6 {
		protocolAt, fromAt, toAt = 6, 8, 24
	}
	header := make(data, 40)
	copy(header[protocolAt:], exactly(p.protocol))
	copy(header[fromAt:], exactly(p.from.AsSlice()...))
	copy(header[toAt:], exactly(p.to.AsSlice()...))
	return header
}

func (p packet) transportHeader() data {
	if p.isICMP() {
		return exactly(byte(p.port), 0)
	}
	const portAt, flagsAt, syn = 2, 13, 0x2
	header := make(data, flagsAt+1)
	if p.port != 0 {
		copy(header[portAt:], exactly(binary.BigEndian.AppendUint16(nil, p.port)...))
	}
	if p.protocol == unix.IPPROTO_TCP {
		copy(header[flagsAt:], exactly(syn))
	}
	return header
}
