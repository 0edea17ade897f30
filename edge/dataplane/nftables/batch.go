package nftables

import (
	"encoding/binary"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/internal/nl"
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
type batch struct{ nl.Encoder }

func (b *batch) empty() bool { return len(b.Buffer) == 0 }

func (b *batch) begin() {
	if b.empty() {
		b.Request(nl.Header{Type: unix.NFNL_MSG_BATCH_BEGIN, Resource: unix.NFNL_SUBSYS_NFTABLES}, nil)
	}
}

func (b *batch) deleteTable(protocol uint8, name string) {
	b.begin()
	b.Request(nl.NFTables(unix.NFT_MSG_DELTABLE, 0, protocol), func() { b.Text(unix.NFTA_TABLE_NAME, name) })
}

// remove deletes a chain's rules, a chain or a set, as kind says. The attribute holds its name.
func (b *batch) remove(kind uint16, protocol uint8, attribute uint16, name string) {
	b.begin()
	b.Request(nl.NFTables(kind, 0, protocol), func() {
		b.Text(unix.NFTA_TABLE_NAME, TableName)
		b.Text(attribute, name)
	})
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
	b.Request(nl.NFTables(kind, flags, protocol), func() {
		b.Text(unix.NFTA_SET_ELEM_LIST_TABLE, TableName)
		b.Text(unix.NFTA_SET_ELEM_LIST_SET, set.name)
		b.Nested(unix.NFTA_SET_ELEM_LIST_ELEMENTS, func() {
			for start := len(b.Buffer); len(elements) > 0 && elements[0].set == set && len(b.Buffer)-start < maxListSize; elements = elements[1:] {
				b.Nested(unix.NFTA_LIST_ELEM, func() {
					b.key(elements[0])
					if adding {
						b.payload(elements[0], timeout)
					}
				})
				b.end(elements[0])
			}
		})
	})
	return elements
}

func (b *batch) value(kind uint16, data string) {
	b.Nested(kind, func() { b.Bytes(unix.NFTA_DATA_VALUE, []byte(data)...) })
}

func (b *batch) key(e element) {
	if !e.set.interval {
		b.value(unix.NFTA_SET_ELEM_KEY, e.key)
		return
	}
	b.value(unix.NFTA_SET_ELEM_KEY, e.key[:len(e.key)/2])
	if !e.set.hasEnds() {
		b.value(attrElementKeyEnd, e.key[len(e.key)/2:])
	}
}

// end writes an interval's second element, if it has one.
func (b *batch) end(e element) {
	if !e.set.hasEnds() {
		return
	}
	if end, ok := endAfter(e.key[len(e.key)/2:]); ok {
		b.Nested(unix.NFTA_LIST_ELEM, func() {
			b.Uint32(unix.NFTA_SET_ELEM_FLAGS, unix.NFT_SET_ELEM_INTERVAL_END)
			b.value(unix.NFTA_SET_ELEM_KEY, end)
		})
	}
}

func (b *batch) payload(e element, timeout time.Duration) {
	switch {
	case e.set.value == nil:
	case e.set.value[0] == fieldVerdict:
		b.Nested(unix.NFTA_SET_ELEM_DATA, func() { b.Nested(unix.NFTA_DATA_VERDICT, func() { b.verdict(e.value) }) })
	default:
		b.value(unix.NFTA_SET_ELEM_DATA, e.value)
	}
	if timeout != 0 {
		b.Bytes(unix.NFTA_SET_ELEM_TIMEOUT, binary.BigEndian.AppendUint64(nil, uint64(timeout.Milliseconds()))...)
	}
}

var verdictCodes = map[string]int32{"drop": verdictDrop, "goto": unix.NFT_GOTO, "jump": unix.NFT_JUMP}

func (b *batch) verdict(text string) {
	word, target, hasTarget := strings.Cut(text, " ")
	b.Uint32(unix.NFTA_VERDICT_CODE, uint32(verdictCodes[word]))
	if hasTarget {
		b.Text(unix.NFTA_VERDICT_CHAIN, target)
	}
}
