package wire

import "bytes"

// patternSize covers all headers of a TCP segment in a tunnel, but for its options.
const patternSize = tunnelSize + ethernetSize + ipSize + 20

// A Pattern is what the headers of some frames have in common. The sink's program reads it.
type Pattern struct {
	Bits, Mask [patternSize]byte
}

// Pattern returns what the frames of these packets share. They must not be bare.
func (l Link) Pattern(packets []Packet) (p Pattern) {
	first := l.Frame(packets[0])
	copy(p.Mask[:], l.fixed(bytes.Repeat([]byte{0xff}, len(first)), packets[0].Protocol))
	for _, packet := range packets[1:] {
		frame := l.Frame(packet)
		for i := range p.Mask {
			p.Mask[i] &^= frame[i] ^ first[i]
		}
	}
	for i := range p.Bits {
		p.Bits[i] = first[i] & p.Mask[i]
	}
	return p
}
