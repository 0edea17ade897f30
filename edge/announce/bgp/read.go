package bgp

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"

	wire "github.com/osrg/gobgp/v3/pkg/packet/bgp"
)

var marker = bytes.Repeat([]byte{0xff}, 16)

// readMessage reads one message. An UPDATE comes back without its body.
func readMessage(r io.Reader) (*wire.BGPMessage, error) {
	head := make([]byte, wire.BGP_HEADER_LENGTH)
	if _, err := io.ReadFull(r, head); err != nil {
		return nil, err
	}
	if !bytes.HasPrefix(head, marker) {
		return nil, malformed(wire.BGP_ERROR_MESSAGE_HEADER_ERROR, wire.BGP_ERROR_SUB_CONNECTION_NOT_SYNCHRONIZED,
			nil, "data that is not BGP")
	}
	header := wire.BGPHeader{Len: binary.BigEndian.Uint16(head[16:]), Type: head[18]}
	least, most, known := lengthLimits(header.Type)
	if !known {
		return nil, malformed(wire.BGP_ERROR_MESSAGE_HEADER_ERROR, wire.BGP_ERROR_SUB_BAD_MESSAGE_TYPE,
			head[18:], "a message of unknown type")
	}
	if header.Len < least || header.Len > most {
		return nil, malformed(wire.BGP_ERROR_MESSAGE_HEADER_ERROR, wire.BGP_ERROR_SUB_BAD_MESSAGE_LENGTH,
			head[16:18], "a message of impossible length")
	}
	body := make([]byte, header.Len-wire.BGP_HEADER_LENGTH)
	if _, err := io.ReadFull(r, body); err != nil {
		return nil, err
	}
	switch header.Type {
	case wire.BGP_MSG_OPEN:
		open, err := parseOpen(body)
		if err != nil {
			return nil, err
		}
		return &wire.BGPMessage{Header: header, Body: open}, nil
	case wire.BGP_MSG_UPDATE:
		if !sectionsFit(body) {
			return nil, malformed(wire.BGP_ERROR_UPDATE_MESSAGE_ERROR, wire.BGP_ERROR_SUB_MALFORMED_ATTRIBUTE_LIST,
				nil, "an UPDATE whose parts do not fit in it")
		}
		return &wire.BGPMessage{Header: header}, nil
	}
	// The other messages need no more than their length.
	return wire.ParseBGPBody(&header, body)
}

func lengthLimits(messageType uint8) (least, most uint16, known bool) {
	switch messageType {
	case wire.BGP_MSG_OPEN:
		return wire.BGP_HEADER_LENGTH + openFixedSize, wire.BGP_MAX_MESSAGE_LENGTH, true
	case wire.BGP_MSG_UPDATE, wire.BGP_MSG_ROUTE_REFRESH:
		return 23, wire.BGP_MAX_MESSAGE_LENGTH, true
	case wire.BGP_MSG_NOTIFICATION:
		return 21, wire.BGP_MAX_MESSAGE_LENGTH, true
	case wire.BGP_MSG_KEEPALIVE:
		return wire.BGP_HEADER_LENGTH, wire.BGP_HEADER_LENGTH, true
	}
	return 0, 0, false
}

// sectionsFit checks the lengths of an UPDATE's withdrawn routes and attributes.
func sectionsFit(body []byte) bool {
	for range 2 {
		if len(body) < 2 {
			return false
		}
		end := 2 + int(binary.BigEndian.Uint16(body))
		if end > len(body) {
			return false
		}
		body = body[end:]
	}
	return true
}

func malformed(code, subcode uint8, data []byte, what string) *fault {
	return &fault{code: code, subcode: subcode, data: data, text: "the router sent a malformed message: " + what}
}

func unexpected(message *wire.BGPMessage, subcode uint8) *fault {
	return &fault{
		code:    wire.BGP_ERROR_FSM_ERROR,
		subcode: subcode,
		text:    fmt.Sprintf("the router sent a message of type %d out of turn", message.Header.Type),
	}
}
