package conntrack

import (
	"encoding/binary"
	"iter"

	"golang.org/x/sys/unix"
)

// From linux/netfilter/nfnetlink_conntrack.h.
const (
	msgNew    = unix.NFNL_SUBSYS_CTNETLINK << 8
	msgGet    = unix.NFNL_SUBSYS_CTNETLINK<<8 | 1
	msgDelete = unix.NFNL_SUBSYS_CTNETLINK<<8 | 2

	ctaTupleOriginal  = 1
	ctaTupleReply     = 2
	ctaStatus         = 3
	ctaProtoInfo      = 4
	ctaNATSource      = 6
	ctaTimeout        = 7
	ctaMark           = 8
	ctaID             = 12
	ctaNATDestination = 13
	ctaSeqAdjOriginal = 15
	ctaSeqAdjReply    = 16
	ctaZone           = 18
	ctaMarkMask       = 21
	ctaSynProxy       = 24

	tupleIP    = 1
	tupleProto = 2
	tupleZone  = 3

	ipV4Source      = 1
	ipV4Destination = 2
	ipV6Source      = 3
	ipV6Destination = 4

	protoNumber          = 1
	protoSourcePort      = 2
	protoDestinationPort = 3

	protoInfoTCP     = 1
	tcpState         = 1
	tcpFlagsOriginal = 4
	tcpFlagsReply    = 5

	natV4Min   = 1
	natProto   = 3
	natV6Min   = 4
	natPortMin = 1
	natPortMax = 2

	// genHeaderLen is the size of struct nfgenmsg.
	genHeaderLen = 4
)

func align(n int) int { return (n + 3) &^ 3 }

// attributes yields the type and value of each attribute, up to the first malformed one.
func attributes(b []byte) iter.Seq2[uint16, []byte] {
	return func(yield func(uint16, []byte) bool) {
		for len(b) >= unix.SizeofNlAttr {
			length := int(binary.NativeEndian.Uint16(b))
			if length < unix.SizeofNlAttr || length > len(b) {
				return
			}
			kind := binary.NativeEndian.Uint16(b[2:]) &^ (unix.NLA_F_NESTED | unix.NLA_F_NET_BYTEORDER)
			if !yield(kind, b[unix.SizeofNlAttr:length]) {
				return
			}
			b = b[min(align(length), len(b)):]
		}
	}
}

// number reads a big-endian value of up to four bytes.
func number(b []byte) (n uint32) {
	for _, digit := range b {
		n = n<<8 | uint32(digit)
	}
	return n
}

// encoder appends netlink messages to a buffer.
type encoder struct {
	buf []byte
}

func (e *encoder) message(kind, flags uint16, sequence uint32, family uint8, body func()) {
	start := len(e.buf)
	e.buf = binary.NativeEndian.AppendUint32(e.buf, 0)
	e.buf = binary.NativeEndian.AppendUint16(e.buf, kind)
	e.buf = binary.NativeEndian.AppendUint16(e.buf, flags|unix.NLM_F_REQUEST)
	e.buf = binary.NativeEndian.AppendUint32(e.buf, sequence)
	e.buf = append(e.buf, 0, 0, 0, 0, family, unix.NFNETLINK_V0, 0, 0)
	body()
	binary.NativeEndian.PutUint32(e.buf[start:], uint32(len(e.buf)-start))
}

func (e *encoder) nested(kind uint16, body func()) {
	start := len(e.buf)
	e.bytes(kind | unix.NLA_F_NESTED)
	body()
	binary.NativeEndian.PutUint16(e.buf[start:], uint16(len(e.buf)-start))
}

func (e *encoder) bytes(kind uint16, value ...byte) {
	e.buf = binary.NativeEndian.AppendUint16(e.buf, uint16(unix.SizeofNlAttr+len(value)))
	e.buf = binary.NativeEndian.AppendUint16(e.buf, kind)
	e.buf = append(e.buf, value...)
	for len(e.buf) != align(len(e.buf)) {
		e.buf = append(e.buf, 0)
	}
}

func (e *encoder) uint16(kind, n uint16) { e.bytes(kind, byte(n>>8), byte(n)) }

func (e *encoder) uint32(kind uint16, n uint32) {
	e.bytes(kind, byte(n>>24), byte(n>>16), byte(n>>8), byte(n))
}
