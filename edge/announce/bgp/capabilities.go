package bgp

import (
	"encoding/binary"
	"fmt"

	wire "github.com/osrg/gobgp/v3/pkg/packet/bgp"
)

const (
	// openFixedSize is the size of an OPEN's body up to and including the length of its parameters.
	openFixedSize = 10
	// extendedLengths, as the first parameter's type, says that lengths take two bytes (RFC 9072 section 2).
	extendedLengths = 255
)

// parseOpen reads a body of at least openFixedSize, and keeps only the
// capabilities that agree uses. GoBGP's parser refuses extended lengths, and
// silently drops all that follows a capability that it cannot read. OptParamLen tells only of the format.
func parseOpen(body []byte) (*wire.BGPOpen, error) {
	list, lengthSize, format := body[openFixedSize-1:], 1, uint8(0)
	if len(list) > 1 && list[0] != 0 && list[1] == extendedLengths {
		list, lengthSize, format = list[2:], 2, extendedLengths
	}
	parameters, _, fits := cutValue(list, lengthSize)
	var used []wire.ParameterCapabilityInterface
	for fits && len(parameters) > 0 {
		var value []byte
		parameterType := parameters[0]
		if value, parameters, fits = cutValue(parameters[1:], lengthSize); parameterType != wire.BGP_OPT_CAPABILITY {
			continue
		}
		more, err := parseCapabilities(value)
		if err != nil {
			return nil, err
		}
		used = append(used, more...)
	}
	if !fits {
		return nil, unreadableOpen("parameters do not fit in it")
	}
	return &wire.BGPOpen{
		Version:     body[0],
		MyAS:        binary.BigEndian.Uint16(body[1:]),
		HoldTime:    binary.BigEndian.Uint16(body[3:]),
		ID:          body[5:9],
		OptParamLen: format,
		OptParams:   []wire.OptionParameterInterface{wire.NewOptionParameterCapability(used)},
	}, nil
}

// extendedOpen is an OPEN of one parameter, written with extended lengths.
type extendedOpen struct{ wire.BGPBody }

func (o extendedOpen) Serialize(options ...*wire.MarshallingOption) ([]byte, error) {
	plain, err := o.BGPBody.Serialize(options...)
	if err != nil {
		return nil, err
	}
	capabilities := plain[openFixedSize+2:]
	body := append(plain[:openFixedSize-1:openFixedSize-1], extendedLengths, extendedLengths)
	body = append(binary.BigEndian.AppendUint16(body, uint16(3+len(capabilities))), wire.BGP_OPT_CAPABILITY)
	return append(binary.BigEndian.AppendUint16(body, uint16(len(capabilities))), capabilities...), nil
}

// parseCapabilities skips those not in use, whatever they hold (RFC 5492 section 3).
func parseCapabilities(list []byte) (used []wire.ParameterCapabilityInterface, err error) {
	for len(list) > 0 {
		value, rest, fits := cutValue(list[1:], 1)
		if !fits {
			return nil, unreadableOpen("capabilities do not fit in their parameter")
		}
		if inUse(wire.BGPCapabilityCode(list[0]), value) {
			capability, err := wire.DecodeCapability(list[:2+len(value)])
			if err != nil {
				return nil, unreadableOpen(fmt.Sprintf("capability %d cannot be read", list[0]))
			}
			used = append(used, capability)
		}
		list = rest
	}
	return used, nil
}

func inUse(code wire.BGPCapabilityCode, value []byte) bool {
	switch code {
	case wire.BGP_CAP_MULTIPROTOCOL, wire.BGP_CAP_FOUR_OCTET_AS_NUMBER, wire.BGP_CAP_GRACEFUL_RESTART:
		return true
	case wire.BGP_CAP_EXTENDED_NEXTHOP:
		// An empty list offers nothing, and GoBGP takes it for an error.
		return len(value) > 0
	}
	return false
}

// cutValue takes a length, and a value of that length, off the front of data.
func cutValue(data []byte, lengthSize int) (value, rest []byte, fits bool) {
	if len(data) < lengthSize {
		return nil, nil, false
	}
	length := 0
	for _, b := range data[:lengthSize] {
		length = length<<8 | int(b)
	}
	if data = data[lengthSize:]; length > len(data) {
		return nil, nil, false
	}
	return data[:length], data[length:], true
}

func unreadableOpen(why string) *fault {
	return malformed(wire.BGP_ERROR_OPEN_MESSAGE_ERROR, 0, nil, "an OPEN whose "+why)
}
