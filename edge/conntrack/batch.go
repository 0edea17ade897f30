package conntrack

import (
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/model"
)

// Batch is a list of requests. The kernel runs them in order, and goes on
// after one fails. The zero value is empty.
type Batch struct {
	encoder
	// ends holds the offset at which each request ends.
	ends []int
}

// Len returns the number of requests, which is also the index of the next one.
func (b *Batch) Len() int { return len(b.ends) }

func (b *Batch) request(kind, flags uint16, about Tuple, body func()) {
	family := uint8(unix.AF_INET6)
	if about.Source.Addr().Is4() {
		family = unix.AF_INET
	}
	b.message(kind, flags, uint32(len(b.ends)), family, body)
	b.ends = append(b.ends, len(b.buf))
}

// Get asks for the entry that a packet with this tuple would match, in either direction.
func (b *Batch) Get(tuple Tuple) {
	b.request(msgGet, 0, tuple, func() { b.tuple(ctaTupleOriginal, tuple, 0) })
}

// Delete removes an entry, unless another has taken its place.
func (b *Batch) Delete(e *Entry) {
	b.request(msgDelete, 0, e.Original, func() {
		b.tuple(ctaTupleOriginal, e.Original, e.OriginalZone)
		b.uint32(ctaID, e.ID)
	})
}

// Update changes the entry that has this tuple.
func (b *Batch) Update(tuple Tuple, update Update) {
	b.request(msgNew, 0, tuple, func() {
		b.tuple(ctaTupleOriginal, tuple, 0)
		b.update(update)
	})
}

// Create adds an entry, with the NAT that its two tuples imply. It fails with
// EEXIST if either tuple is taken.
func (b *Batch) Create(e *Entry) {
	b.request(msgNew, unix.NLM_F_CREATE|unix.NLM_F_EXCL, e.Original, func() {
		b.tuple(ctaTupleOriginal, e.Original, 0)
		// The kernel translates only if it has itself changed the reply tuple.
		b.tuple(ctaTupleReply, e.Original.Reverse(), e.ReplyZone)
		if e.Reply != e.Original.Reverse() {
			b.nat(ctaNATDestination, e.Reply.Source)
			// Without this the kernel would settle a clash by picking another port.
			b.nat(ctaNATSource, e.Reply.Destination)
		}
		b.uint32(ctaMark, e.Mark)
		update := Update{Timeout: max(e.Timeout, time.Second), Status: e.Status}
		if e.Original.Protocol == model.TCP {
			update.State, update.Flags = e.State, e.Flags
		}
		b.update(update)
		if e.Offsets != (Offsets{}) {
			for i, offset := range e.Offsets.Sequence {
				b.three(ctaSeqAdjOriginal+uint16(i), offset.Position, offset.Before, offset.After)
			}
			b.three(ctaSynProxy, e.Offsets.ISN, e.Offsets.FirstTimestamp, e.Offsets.Timestamp)
		}
	})
}

func (e *encoder) update(u Update) {
	if u.Timeout > 0 {
		e.uint32(ctaTimeout, uint32((u.Timeout+time.Second-1)/time.Second))
	}
	if u.Status != 0 {
		e.uint32(ctaStatus, uint32(u.Status|confirmed))
	}
	if u.State == StateNone && u.Flags == [2]TCPFlags{} {
		return
	}
	e.nested(ctaProtoInfo, func() {
		e.nested(protoInfoTCP, func() {
			if u.State != StateNone {
				e.bytes(tcpState, byte(u.State))
			}
			for i, flags := range u.Flags {
				e.bytes(tcpFlagsOriginal+uint16(i), byte(flags), byte(flags)) // value, mask
			}
		})
	})
}

func (e *encoder) tuple(kind uint16, t Tuple, zone uint16) {
	e.nested(kind, func() {
		e.nested(tupleIP, func() {
			e.address(ipV4Source, ipV6Source, t.Source.Addr())
			e.address(ipV4Destination, ipV6Destination, t.Destination.Addr())
		})
		e.nested(tupleProto, func() {
			e.bytes(protoNumber, byte(t.Protocol))
			e.uint16(protoSourcePort, t.Source.Port())
			e.uint16(protoDestinationPort, t.Destination.Port())
		})
		if zone != 0 {
			e.uint16(tupleZone, zone)
		}
	})
}

func (e *encoder) nat(kind uint16, to netip.AddrPort) {
	e.nested(kind, func() {
		e.address(natV4Min, natV6Min, to.Addr())
		e.nested(natProto, func() {
			e.uint16(natPortMin, to.Port())
			e.uint16(natPortMax, to.Port())
		})
	})
}

func (e *encoder) address(kind4, kind6 uint16, address netip.Addr) {
	bytes := address.As16()
	if address.Is4() {
		e.bytes(kind4, bytes[12:]...)
	} else {
		e.bytes(kind6, bytes[:]...)
	}
}

func (e *encoder) three(kind uint16, first, second, third uint32) {
	e.nested(kind, func() {
		e.uint32(1, first)
		e.uint32(2, second)
		e.uint32(3, third)
	})
}
