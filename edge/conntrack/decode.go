package conntrack

import (
	"encoding/binary"
	"iter"
	"net/netip"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/model"
)

// reply is one netlink message from the kernel.
type reply struct {
	kind     uint16
	sequence uint32
	body     []byte
}

// replies yields the messages of a datagram, up to the first malformed one.
func replies(b []byte) iter.Seq[reply] {
	return func(yield func(reply) bool) {
		for len(b) >= unix.NLMSG_HDRLEN {
			length := int(binary.NativeEndian.Uint32(b))
			if length < unix.NLMSG_HDRLEN || length > len(b) {
				return
			}
			if !yield(reply{binary.NativeEndian.Uint16(b[4:]), binary.NativeEndian.Uint32(b[8:]), b[unix.NLMSG_HDRLEN:length]}) {
				return
			}
			b = b[min(align(length), len(b)):]
		}
	}
}

// err returns the error in an NLMSG_ERROR or NLMSG_DONE.
func (r reply) err() error {
	if len(r.body) < 4 {
		return nil
	}
	if code := int32(binary.NativeEndian.Uint32(r.body)); code < 0 {
		return syscall.Errno(-code)
	}
	return nil
}

// decode overwrites e and reports whether the message held an entry.
func (r reply) decode(e *Entry) bool {
	*e = Entry{}
	if r.kind != msgNew || len(r.body) < genHeaderLen {
		return false
	}
	for kind, value := range attributes(r.body[genHeaderLen:]) {
		switch kind {
		case ctaTupleOriginal:
			decodeTuple(value, &e.Original, &e.OriginalZone)
		case ctaTupleReply:
			decodeTuple(value, &e.Reply, &e.ReplyZone)
		case ctaZone:
			e.OriginalZone, e.ReplyZone = uint16(number(value)), uint16(number(value))
		case ctaStatus:
			e.Status = Status(number(value))
		case ctaTimeout:
			e.Timeout = time.Duration(number(value)) * time.Second
		case ctaMark:
			e.Mark = number(value)
		case ctaID:
			e.ID = number(value)
		case ctaProtoInfo:
			decodeProtoInfo(value, e)
		case ctaSeqAdjOriginal, ctaSeqAdjReply:
			offset := &e.Offsets.Sequence[kind-ctaSeqAdjOriginal]
			offset.Position, offset.Before, offset.After = decodeThree(value)
		case ctaSynProxy:
			e.Offsets.ISN, e.Offsets.FirstTimestamp, e.Offsets.Timestamp = decodeThree(value)
		}
	}
	return e.Original.Source.IsValid() && e.Original.Destination.IsValid() &&
		e.Reply.Source.IsValid() && e.Reply.Destination.IsValid()
}

func decodeTuple(b []byte, tuple *Tuple, zone *uint16) {
	var source, destination netip.Addr
	var sourcePort, destinationPort uint16
	for kind, value := range attributes(b) {
		switch kind {
		case tupleIP:
			for kind, value := range attributes(value) {
				switch kind {
				case ipV4Source, ipV6Source:
					source, _ = netip.AddrFromSlice(value)
				case ipV4Destination, ipV6Destination:
					destination, _ = netip.AddrFromSlice(value)
				}
			}
		case tupleProto:
			for kind, value := range attributes(value) {
				switch kind {
				case protoNumber:
					tuple.Protocol = model.Protocol(number(value))
				case protoSourcePort:
					sourcePort = uint16(number(value))
				case protoDestinationPort:
					destinationPort = uint16(number(value))
				}
			}
		case tupleZone:
			*zone = uint16(number(value))
		}
	}
	tuple.Source = netip.AddrPortFrom(source, sourcePort)
	tuple.Destination = netip.AddrPortFrom(destination, destinationPort)
}

func decodeProtoInfo(b []byte, e *Entry) {
	for kind, value := range attributes(b) {
		if kind != protoInfoTCP {
			continue
		}
		for kind, value := range attributes(value) {
			switch {
			case len(value) == 0:
			case kind == tcpState:
				e.State = TCPState(value[0])
			case kind == tcpFlagsOriginal, kind == tcpFlagsReply:
				e.Flags[kind-tcpFlagsOriginal] = TCPFlags(value[0])
			}
		}
	}
}

// decodeThree reads the numbers in attributes 1, 2 and 3.
func decodeThree(b []byte) (first, second, third uint32) {
	var numbers [4]uint32
	for kind, value := range attributes(b) {
		if int(kind) < len(numbers) {
			numbers[kind] = number(value)
		}
	}
	return numbers[1], numbers[2], numbers[3]
}
