package nftables

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"strings"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// field is one part of a set's key or value.
type field uint8

const (
	fieldIPv4 field = iota
	fieldIPv6
	fieldProtocol
	fieldPort
	fieldNumber
	// fieldSlot is a number in an interval, which is big-endian.
	fieldSlot
	fieldMAC
	fieldVerdict
)

func (f field) typeName() string {
	return [...]string{"ipv4_addr", "ipv6_addr", "inet_proto", "inet_service", "integer", "integer", "ether_addr", "verdict"}[f]
}

// size is the field's size in a concatenation, which pads each to four bytes.
func (f field) size() int { return [...]int{4, 16, 4, 4, 4, 4, 8, 0}[f] }

func (f field) text(data []byte) string {
	switch f {
	case fieldIPv4, fieldIPv6:
		address, _ := netip.AddrFromSlice(data)
		return address.String()
	case fieldProtocol:
		return model.Protocol(data[0]).String()
	case fieldPort:
		return fmt.Sprint(binary.BigEndian.Uint16(data))
	case fieldNumber:
		return fmt.Sprint(binary.NativeEndian.Uint32(data))
	case fieldSlot:
		return fmt.Sprint(binary.BigEndian.Uint32(data))
	case fieldMAC:
		return model.MAC(data[:6]).String()
	case fieldVerdict:
	}
	return string(data)
}

func typeNames(fields []field) string {
	names := make([]string, len(fields))
	for i, f := range fields {
		names[i] = f.typeName()
	}
	return strings.Join(names, " . ")
}

// texts returns the nft form of each field.
func texts(fields []field, data string) []string {
	var parts []string
	for _, f := range fields {
		if f == fieldVerdict {
			return []string{data}
		}
		size := min(f.size(), len(data))
		parts = append(parts, f.text([]byte(data[:size])))
		data = data[size:]
	}
	return parts
}

// tuple builds a concatenation in the kernel's form.
type tuple []byte

func newTuple() tuple { return make(tuple, 0, 48) }

func (t tuple) address(a netip.Addr) tuple {
	if a.Is4() {
		bytes := a.As4()
		return append(t, bytes[:]...)
	}
	bytes := a.As16()
	return append(t, bytes[:]...)
}

func (t tuple) protocol(p model.Protocol) tuple { return append(t, byte(p), 0, 0, 0) }
func (t tuple) port(p uint16) tuple             { return append(t, byte(p>>8), byte(p), 0, 0) }
func (t tuple) number(n uint32) tuple           { return binary.NativeEndian.AppendUint32(t, n) }
func (t tuple) mac(m model.MAC) tuple           { return append(append(t, m[:]...), 0, 0) }

func (t tuple) destination(a netip.Addr, p model.Protocol, port uint16) tuple {
	return t.address(a).protocol(p).port(port)
}

func addressKey(a netip.Addr) string { return string(newTuple().address(a)) }

func destinationKey(key plan.FrontendKey) string {
	return string(newTuple().destination(key.Address, key.Protocol, key.Port))
}

// portValue is a port by itself, which is not padded.
func portValue(port uint16) string { return string(newTuple().port(port)[:2]) }

// frontendKeyOf reads the start of a key that tuple.destination built.
func frontendKeyOf(address field, key string) plan.FrontendKey {
	size := address.size()
	parsed, _ := netip.AddrFromSlice([]byte(key[:size]))
	return plan.FrontendKey{Address: parsed, Protocol: model.Protocol(key[size]), Port: binary.BigEndian.Uint16([]byte(key[size+4:]))}
}
