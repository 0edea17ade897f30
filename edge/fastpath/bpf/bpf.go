// Package bpf holds the fast path's programs, compiled, and loads them.
package bpf

import (
	"encoding/binary"
	"net/netip"

	"github.com/edgelb/edgelb/edge/model"
)

//go:generate go tool bpf2go -cc clang-14 -strip llvm-strip-14 -type timeout -type treatment -type reverse_path Programs programs.c -- -mcpu=v3 -Wall -Werror -nostdinc

// The keys and values of the maps. maps.h describes them.
type (
	Address      = ProgramsAddress
	Counters     = ProgramsCounters
	CPU          = ProgramsCpu
	DeniedPrefix = ProgramsDeniedPrefix
	Destination  = ProgramsDestination
	Flow         = ProgramsFlow
	Frontend     = ProgramsFrontend
	MAC          = ProgramsMac
	Node         = ProgramsNode
	NodeKey      = ProgramsNodeKey
	Page         = ProgramsPage
	PageKey      = ProgramsPageKey
	Pin          = ProgramsPin
	PodPrefix    = ProgramsPodPrefix
	PortPrefix   = ProgramsPortPrefix
	Sample       = ProgramsSample
	Settings     = ProgramsSettings
	Timeout      = ProgramsTimeout
	Uplink       = ProgramsUplink
)

// Net16 turns a number into the network's byte order, or back.
func Net16(n uint16) uint16 { return binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, n)) }

// Net32 is Net16 for 32 bits.
func Net32(n uint32) uint32 { return binary.NativeEndian.Uint32(binary.BigEndian.AppendUint32(nil, n)) }

// V6 returns the programs' flag for an address's family.
func V6(address netip.Addr) uint8 {
	if address.Is4() {
		return 0
	}
	return 1
}

// AddressOf converts an address.
func AddressOf(address netip.Addr) (a Address) {
	bytes := address.AsSlice()
	for i := range len(bytes) / 4 {
		a.Word[i] = binary.NativeEndian.Uint32(bytes[4*i:])
	}
	return a
}

// Addr reverses AddressOf.
func (a Address) Addr(v6 uint8) netip.Addr {
	var bytes [16]byte
	for i, word := range a.Word {
		binary.NativeEndian.PutUint32(bytes[4*i:], word)
	}
	if v6 == 0 {
		return netip.AddrFrom4([4]byte(bytes[:]))
	}
	return netip.AddrFrom16(bytes)
}

// MACOf converts a MAC.
func MACOf(mac model.MAC) (m MAC) {
	for i := range m.Word {
		m.Word[i] = binary.NativeEndian.Uint16(mac[2*i:])
	}
	return m
}

// FlowOf returns the key of the packets from one address and port to another.
func FlowOf(protocol model.Protocol, from, to netip.AddrPort) Flow {
	return Flow{
		Source: AddressOf(from.Addr()), Destination: AddressOf(to.Addr()),
		SourcePort: Net16(from.Port()), DestinationPort: Net16(to.Port()), Protocol: uint8(protocol), V6: V6(to.Addr()),
	}
}

// Ends reverses FlowOf.
func (f Flow) Ends() (protocol model.Protocol, from, to netip.AddrPort) {
	return model.Protocol(f.Protocol), netip.AddrPortFrom(f.Source.Addr(f.V6), Net16(f.SourcePort)), netip.AddrPortFrom(f.Destination.Addr(f.V6), Net16(f.DestinationPort))
}
