package replica

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"time"

	"github.com/edgelb/edgelb/edge/conntrack"
	"github.com/edgelb/edgelb/edge/model"
)

// The stream inside TLS is a run of messages: a kind (1 byte), a length
// (2 bytes) and a body, with all numbers big-endian.
//
//	hello               version:1 epoch:8 node name
//	ping                stamp:8
//	copied              nothing
//	pin                 tuple
//	open, ended, gone   tuple pod clientPort:2 born:8 leaseSeconds:4 facts:1 [offsets:36]
//
//	tuple               protocol:1 addressLength:1 client service
//	client service pod  address port:2
//
// Unknown kinds are skipped, so a new kind needs no new version.
const (
	wireVersion = 1
	headerLen   = 3
	maxBodyLen  = 512
)

type kind uint8

const (
	// kindHello is the first message in each direction.
	kindHello kind = iota + 1
	// kindPing is sent back once all that came before it has been applied.
	kindPing
	// kindCopied ends the full copy with which each connection begins.
	kindCopied
	// kindPin says that the sender's pods serve a Direct flow.
	kindPin
	// kindOpen announces a flow or renews its lease.
	kindOpen
	// kindEnded says that a TCP connection was seen to close.
	kindEnded
	// kindGone says that the sender's entry expired or was deleted, which may not be the flow's end.
	kindGone
)

// message holds the fields of every kind. A pin uses only the flow's key.
type message struct {
	kind kind
	flow
	hello hello
	stamp time.Duration
}

type hello struct {
	node  model.NodeName
	epoch epoch
}

// epoch changes when a node needs a new full copy.
type epoch uint64

var errMalformed = errors.New("malformed replication message")

func (m *message) appendTo(b []byte) []byte {
	start := len(b)
	b = append(b, byte(m.kind), 0, 0)
	switch m.kind {
	case kindHello:
		b = binary.BigEndian.AppendUint64(append(b, wireVersion), uint64(m.hello.epoch))
		b = append(b, m.hello.node...)
	case kindPing:
		b = binary.BigEndian.AppendUint64(b, uint64(m.stamp))
	case kindCopied:
	case kindPin:
		b = appendTuple(b, m.key)
	case kindOpen, kindEnded, kindGone:
		b = appendAddrPort(appendTuple(b, m.key), m.pod)
		b = binary.BigEndian.AppendUint16(b, m.clientPort)
		b = binary.BigEndian.AppendUint64(b, uint64(m.born))
		b = binary.BigEndian.AppendUint32(b, uint32(min(max(m.lease/time.Second, 0), math.MaxInt32)))
		b = append(b, byte(m.facts))
		if m.offsets != (conntrack.Offsets{}) {
			for _, field := range offsetFields(&m.offsets) {
				b = binary.BigEndian.AppendUint32(b, *field)
			}
		}
	}
	binary.BigEndian.PutUint16(b[start+1:], uint16(len(b)-start-headerLen))
	return b
}

func appendTuple(b []byte, t conntrack.Tuple) []byte {
	b = append(b, byte(t.Protocol), byte(t.Source.Addr().BitLen()/8))
	return appendAddrPort(appendAddrPort(b, t.Source), t.Destination)
}

func appendAddrPort(b []byte, a netip.AddrPort) []byte {
	bytes := a.Addr().As16()
	return binary.BigEndian.AppendUint16(append(b, bytes[len(bytes)-a.Addr().BitLen()/8:]...), a.Port())
}

func offsetFields(o *conntrack.Offsets) [9]*uint32 {
	original, reply := &o.Sequence[0], &o.Sequence[1]
	return [...]*uint32{
		&original.Position, &original.Before, &original.After,
		&reply.Position, &reply.Before, &reply.After,
		&o.ISN, &o.FirstTimestamp, &o.Timestamp,
	}
}

// parseMessages appends the whole messages at the start of b, and returns what is left of b.
func parseMessages(messages []message, b []byte) (_ []message, rest []byte, err error) {
	for len(b) >= headerLen {
		length := int(binary.BigEndian.Uint16(b[1:]))
		if length > maxBodyLen {
			return nil, nil, fmt.Errorf("%w: %d bytes long", errMalformed, length)
		}
		if len(b) < headerLen+length {
			break
		}
		if k := kind(b[0]); k >= kindHello && k <= kindGone {
			m, err := parseBody(k, b[headerLen:headerLen+length])
			if err != nil {
				return nil, nil, err
			}
			messages = append(messages, m)
		}
		b = b[headerLen+length:]
	}
	return messages, b, nil
}

func parseBody(k kind, body []byte) (message, error) {
	m, r := message{kind: k}, fieldReader{rest: body}
	switch k {
	case kindHello:
		if version := r.number(1); version != wireVersion {
			return m, fmt.Errorf("the peer speaks replication version %d, and this agent version %d", version, wireVersion)
		}
		m.hello.epoch = epoch(r.number(8))
		m.hello.node = model.NodeName(r.take(len(r.rest)))
	case kindPing:
		m.stamp = time.Duration(r.number(8))
	case kindCopied:
	case kindPin:
		m.key = r.tuple()
	case kindOpen, kindEnded, kindGone:
		m.key = r.tuple()
		m.pod = r.addrPort(m.key.Source.Addr().BitLen() / 8)
		m.clientPort = uint16(r.number(2))
		m.born = birth(r.number(8))
		m.lease = time.Duration(min(r.number(4), math.MaxInt32)) * time.Second
		m.facts = facts(r.number(1)) & (sharedFacts | carried)
		if len(r.rest) > 0 {
			for _, field := range offsetFields(&m.offsets) {
				*field = uint32(r.number(4))
			}
		}
		r.failed = r.failed || m.key.Protocol == model.SCTP
	}
	if r.failed || len(r.rest) > 0 {
		return m, fmt.Errorf("%w of kind %d", errMalformed, k)
	}
	return m, nil
}

// fieldReader keeps its first failure, and returns zeros from then on.
type fieldReader struct {
	rest   []byte
	failed bool
}

func (r *fieldReader) take(n int) (b []byte) {
	if r.failed = r.failed || n > len(r.rest); !r.failed {
		b, r.rest = r.rest[:n], r.rest[n:]
	}
	return b
}

func (r *fieldReader) number(length int) (n uint64) {
	for _, digit := range r.take(length) {
		n = n<<8 | uint64(digit)
	}
	return n
}

func (r *fieldReader) addrPort(addressLength int) netip.AddrPort {
	address, ok := netip.AddrFromSlice(r.take(addressLength))
	r.failed = r.failed || !ok
	return netip.AddrPortFrom(address, uint16(r.number(2)))
}

func (r *fieldReader) tuple() conntrack.Tuple {
	protocol, addressLength := model.Protocol(r.number(1)), int(r.number(1))
	r.failed = r.failed || protocol != model.TCP && protocol != model.UDP && protocol != model.SCTP
	return conntrack.Tuple{Protocol: protocol, Source: r.addrPort(addressLength), Destination: r.addrPort(addressLength)}
}
