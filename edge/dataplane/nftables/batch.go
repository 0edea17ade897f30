package nftables

import (
	"encoding/binary"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Constants that x/sys lacks.
const (
	msgDestroyElement = 30
	attrElementKeyEnd = 10
	verdictDrop       = 0
)

// maxListSize keeps a message's element list within an attribute's 16-bit length.
const maxListSize = 60000

// batch is nftables messages that the kernel applies all or not at all.
type batch struct {
	buffer []byte
}

func (b *batch) empty() bool { return len(b.buffer) == 0 }

// message starts a message, and returns the function that ends it.
func (b *batch) message(kind, flags uint16, protocol uint8, resource uint16) (end func()) {
	start := len(b.buffer)
	b.buffer = binary.NativeEndian.AppendUint32(b.buffer, 0)
	b.buffer = binary.NativeEndian.AppendUint16(b.buffer, kind)
	b.buffer = binary.NativeEndian.AppendUint16(b.buffer, flags|unix.NLM_F_REQUEST)
	b.buffer = append(b.buffer, 0, 0, 0, 0, 0, 0, 0, 0, protocol, unix.NFNETLINK_V0)
	b.buffer = binary.BigEndian.AppendUint16(b.buffer, resource)
	return func() { binary.NativeEndian.PutUint32(b.buffer[start:], uint32(len(b.buffer)-start)) }
}

func (b *batch) request(kind, flags uint16, protocol uint8) (end func()) {
	return b.message(unix.NFNL_SUBSYS_NFTABLES<<8|kind, flags, protocol, 0)
}

func (b *batch) begin() {
	if b.empty() {
		b.message(unix.NFNL_MSG_BATCH_BEGIN, 0, unix.AF_UNSPEC, unix.NFNL_SUBSYS_NFTABLES)()
	}
}

func (b *batch) end() {
	b.message(unix.NFNL_MSG_BATCH_END, 0, unix.AF_UNSPEC, unix.NFNL_SUBSYS_NFTABLES)()
}

func (b *batch) attribute(kind uint16, data string) {
	b.buffer = binary.NativeEndian.AppendUint16(b.buffer, uint16(unix.NLA_HDRLEN+len(data)))
	b.buffer = binary.NativeEndian.AppendUint16(b.buffer, kind)
	b.buffer = append(b.buffer, data...)
	for len(b.buffer)%unix.NLA_ALIGNTO != 0 {
		b.buffer = append(b.buffer, 0)
	}
}

func (b *batch) text(kind uint16, text string) { b.attribute(kind, text+"\x00") }

func (b *batch) nested(kind uint16, fill func()) {
	start := len(b.buffer)
	b.attribute(kind|unix.NLA_F_NESTED, "")
	fill()
	binary.NativeEndian.PutUint16(b.buffer[start:], uint16(len(b.buffer)-start))
}

func (b *batch) deleteTable(protocol uint8) {
	b.begin()
	defer b.request(unix.NFT_MSG_DELTABLE, 0, protocol)()
	b.text(unix.NFTA_TABLE_NAME, TableName)
}

// elements adds or deletes elements, as kind says. Those of one set should be adjacent.
func (b *batch) elements(kind uint16, protocol uint8, elements []element, timeout time.Duration) {
	for len(elements) > 0 {
		b.begin()
		elements = b.elementList(kind, protocol, elements, timeout)
	}
}

// elementList writes one message, and returns the elements that it left.
func (b *batch) elementList(kind uint16, protocol uint8, elements []element, timeout time.Duration) []element {
	set, adding := elements[0].set, kind == unix.NFT_MSG_NEWSETELEM
	var flags uint16
	if adding {
		flags = unix.NLM_F_CREATE
	}
	defer b.request(kind, flags, protocol)()
	b.text(unix.NFTA_SET_ELEM_LIST_TABLE, TableName)
	b.text(unix.NFTA_SET_ELEM_LIST_SET, set.name)
	b.nested(unix.NFTA_SET_ELEM_LIST_ELEMENTS, func() {
		for start := len(b.buffer); len(elements) > 0 && elements[0].set == set && len(b.buffer)-start < maxListSize; elements = elements[1:] {
			b.nested(unix.NFTA_LIST_ELEM, func() {
				b.key(elements[0])
				if adding {
					b.payload(elements[0], timeout)
				}
			})
		}
	})
	return elements
}

func (b *batch) value(kind uint16, data string) {
	b.nested(kind, func() { b.attribute(unix.NFTA_DATA_VALUE, data) })
}

func (b *batch) key(e element) {
	if !e.set.interval {
		b.value(unix.NFTA_SET_ELEM_KEY, e.key)
		return
	}
	b.value(unix.NFTA_SET_ELEM_KEY, e.key[:len(e.key)/2])
	b.value(attrElementKeyEnd, e.key[len(e.key)/2:])
}

func (b *batch) payload(e element, timeout time.Duration) {
	switch {
	case e.set.value == nil:
	case e.set.value[0] == fieldVerdict:
		b.nested(unix.NFTA_SET_ELEM_DATA, func() { b.nested(unix.NFTA_DATA_VERDICT, func() { b.verdict(e.value) }) })
	default:
		b.value(unix.NFTA_SET_ELEM_DATA, e.value)
	}
	if timeout != 0 {
		b.attribute(unix.NFTA_SET_ELEM_TIMEOUT, string(binary.BigEndian.AppendUint64(nil, uint64(timeout.Milliseconds()))))
	}
}

var verdictCodes = map[string]int32{"drop": verdictDrop, "goto": unix.NFT_GOTO, "jump": unix.NFT_JUMP}

func (b *batch) verdict(text string) {
	word, target, hasTarget := strings.Cut(text, " ")
	b.attribute(unix.NFTA_VERDICT_CODE, string(binary.BigEndian.AppendUint32(nil, uint32(verdictCodes[word]))))
	if hasTarget {
		b.text(unix.NFTA_VERDICT_CHAIN, target)
	}
}
