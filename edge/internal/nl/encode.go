package nl

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// Encoder appends netfilter requests to one buffer. Numbers go in network order. The zero value is empty.
type Encoder struct {
	Buffer []byte
}

// Header is a request's nlmsghdr and nfgenmsg.
type Header struct {
	Type, Flags uint16
	Sequence    uint32
	Family      uint8
	Resource    uint16
}

// NFTables returns the header of an nftables request, such as NFT_MSG_GETRULE.
func NFTables(kind, flags uint16, family uint8) Header {
	return Header{Type: unix.NFNL_SUBSYS_NFTABLES<<8 | kind, Flags: flags, Family: family}
}

// Request appends a request, with the attributes that fill appends if it is not nil.
func (e *Encoder) Request(h Header, fill func()) {
	start := len(e.Buffer)
	e.Buffer = binary.NativeEndian.AppendUint32(e.Buffer, 0)
	e.Buffer = binary.NativeEndian.AppendUint16(e.Buffer, h.Type)
	e.Buffer = binary.NativeEndian.AppendUint16(e.Buffer, h.Flags|unix.NLM_F_REQUEST)
	e.Buffer = binary.NativeEndian.AppendUint32(e.Buffer, h.Sequence)
	e.Buffer = append(e.Buffer, 0, 0, 0, 0, h.Family, unix.NFNETLINK_V0, byte(h.Resource>>8), byte(h.Resource))
	if fill != nil {
		fill()
	}
	binary.NativeEndian.PutUint32(e.Buffer[start:], uint32(len(e.Buffer)-start))
}

// Nested appends an attribute that holds those that fill appends, which must come to less than 64 KiB.
func (e *Encoder) Nested(kind uint16, fill func()) {
	start := len(e.Buffer)
	e.Bytes(kind | unix.NLA_F_NESTED)
	fill()
	binary.NativeEndian.PutUint16(e.Buffer[start:], uint16(len(e.Buffer)-start))
}

// Bytes appends an attribute.
func (e *Encoder) Bytes(kind uint16, value ...byte) {
	e.Buffer = binary.NativeEndian.AppendUint16(e.Buffer, uint16(unix.SizeofNlAttr+len(value)))
	e.Buffer = binary.NativeEndian.AppendUint16(e.Buffer, kind)
	e.Buffer = append(e.Buffer, value...)
	for len(e.Buffer) != align(len(e.Buffer)) {
		e.Buffer = append(e.Buffer, 0)
	}
}

// Text appends a C string.
func (e *Encoder) Text(kind uint16, text string) { e.Bytes(kind, []byte(text+"\x00")...) }

// Uint16 appends a number.
func (e *Encoder) Uint16(kind, n uint16) { e.Bytes(kind, byte(n>>8), byte(n)) }

// Uint32 appends a number.
func (e *Encoder) Uint32(kind uint16, n uint32) {
	e.Bytes(kind, byte(n>>24), byte(n>>16), byte(n>>8), byte(n))
}
