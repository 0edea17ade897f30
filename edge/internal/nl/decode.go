package nl

import (
	"encoding/binary"
	"iter"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

func align(n int) int { return (n + 3) &^ 3 }

// Message is one message from the kernel.
type Message netlink.Message

// Parse hands over the messages of a datagram, up to the first malformed one.
func Parse(datagram []byte, each func(Message)) error {
	for len(datagram) > 0 {
		var m netlink.Message
		if err := m.UnmarshalBinary(datagram); err != nil {
			return err
		}
		each(Message(m))
		datagram = datagram[align(int(m.Header.Length)):]
	}
	return nil
}

// Err returns the error with which the kernel refused a request or ended a dump.
func (m Message) Err() error {
	if m.Header.Type != netlink.Error && m.Header.Type != netlink.Done || len(m.Data) < 4 {
		return nil
	}
	if code := int32(binary.NativeEndian.Uint32(m.Data)); code < 0 {
		return unix.Errno(-code)
	}
	return nil
}

// After returns the attributes that follow a header of this size.
func (m Message) After(header int) Attributes { return m.Data[min(header, len(m.Data)):] }

// Netfilter returns the attributes of a netfilter message.
func (m Message) Netfilter() Attributes {
	const sizeofNfgenmsg = 4
	return m.After(sizeofNfgenmsg)
}

// Attributes is a list of attributes or the value of one, read in place. What is missing or malformed reads as empty.
type Attributes []byte

// All yields the type and value of each attribute.
func (a Attributes) All() iter.Seq2[uint16, Attributes] {
	return func(yield func(uint16, Attributes) bool) {
		for rest := a; len(rest) >= unix.SizeofNlAttr; {
			length := int(binary.NativeEndian.Uint16(rest))
			kind := binary.NativeEndian.Uint16(rest[2:]) &^ (netlink.Nested | netlink.NetByteOrder)
			if length < unix.SizeofNlAttr || length > len(rest) || !yield(kind, rest[unix.SizeofNlAttr:length]) {
				return
			}
			rest = rest[min(align(length), len(rest)):]
		}
	}
}

// Get returns the value of the first attribute of a type, or nil.
func (a Attributes) Get(kind uint16) Attributes {
	for found, value := range a.All() {
		if found == kind {
			return value
		}
	}
	return nil
}

// Uint reads a value as a number in network order.
func (a Attributes) Uint() (n uint64) {
	for _, digit := range a {
		n = n<<8 | uint64(digit)
	}
	return n
}

// Number reads an attribute of up to 32 bits, in network order.
func (a Attributes) Number(kind uint16) uint32 { return uint32(a.Get(kind).Uint()) }

// Is reports whether an attribute is present and is that number.
func (a Attributes) Is(kind uint16, want uint32) bool {
	return a.Get(kind) != nil && a.Number(kind) == want
}

// Text reads an attribute that is a C string.
func (a Attributes) Text(kind uint16) string { return unix.ByteSliceToString(a.Get(kind)) }

// Data returns the value in an attribute that holds nftables data.
func (a Attributes) Data(kind uint16) []byte { return a.Get(kind).Get(unix.NFTA_DATA_VALUE) }
