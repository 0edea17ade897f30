// Package bfd implements single-hop, asynchronous Bidirectional Forwarding
// Detection (RFC 5880, RFC 5881), without echo and authentication.
package bfd

import (
	"encoding/binary"
	"errors"
	"time"
)

// State is the state of one end of a session.
type State uint8

// The states, numbered as on the wire.
const (
	AdminDown State = iota
	Down
	Init
	Up
)

func (s State) String() string {
	return [...]string{"AdminDown", "Down", "Init", "Up"}[s&3]
}

// diagnostic is the reason for the last change of state.
type diagnostic uint8

const (
	diagNone         diagnostic = 0
	diagTimeExpired  diagnostic = 1
	diagNeighborDown diagnostic = 3
	diagAdminDown    diagnostic = 7
)

// discriminator is the number by which one end knows a session.
type discriminator uint32

const (
	version    = 1
	packetSize = 24

	flagPoll       = 1 << 5
	flagFinal      = 1 << 4
	flagAuth       = 1 << 2
	flagDemand     = 1 << 1
	flagMultipoint = 1 << 0
)

// packet is a control packet. It has no field for the C bit: this
// implementation shares the fate of the BGP speaker, so the bit is never set.
type packet struct {
	diagnostic            diagnostic
	state                 State
	poll, final, demand   bool
	multiplier            uint8
	mine, yours           discriminator
	desiredTx, requiredRx time.Duration
}

var (
	errLength        = errors.New("bad length")
	errVersion       = errors.New("unknown version")
	errMultiplier    = errors.New("zero multiplier")
	errMultipoint    = errors.New("multipoint bit set")
	errDiscriminator = errors.New("missing discriminator")
	errAuthenticated = errors.New("authentication is not supported")
)

// parse applies the checks of RFC 5880 section 6.8.6 that need no session.
func parse(data []byte) (packet, error) {
	if len(data) < packetSize || data[3] < packetSize || int(data[3]) > len(data) {
		return packet{}, errLength
	}
	flags := data[1]
	p := packet{
		diagnostic: diagnostic(data[0] & 0x1f),
		state:      State(flags >> 6),
		poll:       flags&flagPoll != 0,
		final:      flags&flagFinal != 0,
		demand:     flags&flagDemand != 0,
		multiplier: data[2],
		mine:       discriminator(binary.BigEndian.Uint32(data[4:])),
		yours:      discriminator(binary.BigEndian.Uint32(data[8:])),
		desiredTx:  time.Duration(binary.BigEndian.Uint32(data[12:])) * time.Microsecond,
		requiredRx: time.Duration(binary.BigEndian.Uint32(data[16:])) * time.Microsecond,
	}
	switch {
	case data[0]>>5 != version:
		return packet{}, errVersion
	case p.multiplier == 0:
		return packet{}, errMultiplier
	case flags&flagMultipoint != 0:
		return packet{}, errMultipoint
	case p.mine == 0, p.yours == 0 && p.state > Down:
		return packet{}, errDiscriminator
	case flags&flagAuth != 0:
		return packet{}, errAuthenticated
	}
	return p, nil
}

func (p packet) marshal() []byte {
	data := make([]byte, packetSize)
	data[0] = version<<5 | byte(p.diagnostic)
	data[1] = byte(p.state) << 6
	if p.poll {
		data[1] |= flagPoll
	}
	if p.final {
		data[1] |= flagFinal
	}
	if p.demand {
		data[1] |= flagDemand
	}
	data[2] = p.multiplier
	data[3] = packetSize
	binary.BigEndian.PutUint32(data[4:], uint32(p.mine))
	binary.BigEndian.PutUint32(data[8:], uint32(p.yours))
	binary.BigEndian.PutUint32(data[12:], uint32(p.desiredTx.Microseconds()))
	binary.BigEndian.PutUint32(data[16:], uint32(p.requiredRx.Microseconds()))
	return data
}
