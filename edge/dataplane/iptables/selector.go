package iptables

import (
	"encoding/hex"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// selector is a set of transport addresses. It narrows from left to right: a
// protocol needs a whole address, and ports need a protocol.
type selector struct {
	prefix      netip.Prefix
	protocol    model.Protocol // zero: any
	first, last uint16         // last is zero: any
}

func wholeAddress(address netip.Addr) selector { return selector{prefix: plan.HostPrefix(address)} }

func frontendSelector(f *plan.Frontend) selector {
	return selector{plan.HostPrefix(f.Address), f.Protocol, f.Port, f.LastPort()}
}

// endpointSelector resolves port 0 to the frontend's own ports.
func endpointSelector(f *plan.Frontend, endpoint netip.AddrPort) selector {
	if endpoint.Port() == 0 {
		return selector{plan.HostPrefix(endpoint.Addr()), f.Protocol, f.Port, f.LastPort()}
	}
	return selector{plan.HostPrefix(endpoint.Addr()), f.Protocol, endpoint.Port(), endpoint.Port()}
}

// A path spells a selector with one character for each level of a tree: the
// hex digits of the address, a letter for the protocol, the hex digits of the port.
const portDigits = 4

var (
	protocolLetters = map[model.Protocol]byte{model.TCP: 't', model.UDP: 'u', model.SCTP: 's'}
	letterProtocols = map[byte]model.Protocol{'t': model.TCP, 'u': model.UDP, 's': model.SCTP}
)

// path returns the longest path that holds all of a selector with a whole address.
func (s selector) path() string {
	path := hex.AppendEncode(nil, s.prefix.Addr().AsSlice())
	if s.protocol == 0 {
		return string(path)
	}
	path = append(path, protocolLetters[s.protocol])
	return string(path) + commonPrefix(portPath(s.first), portPath(s.last))
}

func portPath(port uint16) string { return hex.EncodeToString([]byte{byte(port >> 8), byte(port)}) }

// selectorOf returns all that lies under a path.
func selectorOf(path string, family model.Family) selector {
	digits := byFamily(family, 8, 32)
	known := min(len(path), digits)
	bytes, _ := hex.DecodeString(path[:known] + strings.Repeat("0", digits-known))
	address, _ := netip.AddrFromSlice(bytes)
	s := selector{prefix: netip.PrefixFrom(address, 4*known)}
	if len(path) > digits {
		s.protocol = letterProtocols[path[digits]]
	}
	if len(path) > digits+1 {
		port := path[digits+1:]
		value, _ := strconv.ParseUint(port, 16, 16)
		free := 4 * (portDigits - len(port))
		s.first = uint16(value << free)
		s.last = s.first | uint16(1<<free-1)
	}
	return s
}

func commonPrefix(a, b string) string {
	n := 0
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return a[:n]
}

func (s selector) ports() string {
	if s.first == s.last {
		return strconv.Itoa(int(s.first))
	}
	return fmt.Sprintf("%d:%d", s.first, s.last)
}

// asDestination matches packets that go to the selector.
func (s selector) asDestination() string { return rule(to(s.prefix), s.transport("--dport")) }

// asSource matches packets that come from the selector.
func (s selector) asSource() string { return rule(from(s.prefix), s.transport("--sport")) }

func (s selector) transport(portOption string) string {
	switch {
	case s.protocol == 0:
		return ""
	case s.last == 0:
		return rule("-p", s.protocol.String())
	}
	return rule("-p", s.protocol.String(), "-m", s.protocol.String(), portOption, s.ports())
}

// asOriginalDestination matches both directions of flows that were opened to the selector.
func (s selector) asOriginalDestination() string {
	if s.prefix.Bits() == 0 {
		return ""
	}
	protocol, address, ports := "", s.prefix.String(), ""
	if s.protocol != 0 {
		protocol = "--ctproto " + strconv.Itoa(int(s.protocol))
	}
	if s.prefix.IsSingleIP() {
		address = s.prefix.Addr().String()
	}
	if s.last != 0 {
		ports = "--ctorigdstport " + s.ports()
	}
	return rule("-m conntrack", protocol, "--ctorigdst", address, ports)
}
