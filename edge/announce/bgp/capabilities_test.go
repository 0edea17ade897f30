package bgp

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	wire "github.com/osrg/gobgp/v3/pkg/packet/bgp"

	"github.com/edgelb/edgelb/edge/model"
)

// item is a capability, or an optional parameter in the original format.
func item(code uint8, value ...byte) []byte { return append([]byte{code, byte(len(value))}, value...) }

func withLongLength(code uint8, value []byte) []byte {
	return append(binary.BigEndian.AppendUint16([]byte{code}, uint16(len(value))), value...)
}

// originalFormat and extendedFormat put capabilities in an OPEN's last fields, from the length on.
func originalFormat(capabilities ...[]byte) []byte {
	parameter := item(wire.BGP_OPT_CAPABILITY, slices.Concat(capabilities...)...)
	return append([]byte{byte(len(parameter))}, parameter...)
}

func extendedFormat(capabilities ...[]byte) []byte {
	return append([]byte{255}, withLongLength(255, withLongLength(wire.BGP_OPT_CAPABILITY, slices.Concat(capabilities...)))...)
}

var (
	// usedCapabilities are IPv4, IPv6, extended next hop, graceful restart and AS 4200000000.
	usedCapabilities = slices.Concat(item(1, 0, 1, 0, 1), item(1, 0, 2, 0, 1), item(5, 0, 1, 0, 1, 0, 2), item(64, 0, 120),
		item(65, 0xfa, 0x56, 0xea, 0))
	fullTerms = terms{
		holdTime: 9 * time.Second, families: []model.Family{model.IPv4, model.IPv6},
		fourByteASNs: true, extendedNextHop: true, graceful: true,
	}
)

// termsOf reads an OPEN that ends in these parameters.
func termsOf(parameters []byte) (terms, error) {
	body := append([]byte{4, 0x5b, 0xa0, 0, 9, 192, 0, 2, 1}, parameters...)
	message, err := readMessage(bytes.NewReader(frame(wire.BGP_MSG_OPEN, body...)))
	if err != nil {
		return terms{}, err
	}
	t := target{path: path{router: netip.MustParseAddr("fd00::1")}, asn: 4200000000, holdTime: time.Minute, restartTime: time.Minute}
	return agree(t, netip.MustParseAddr("10.0.0.1"), message.Body.(*wire.BGPOpen))
}

func TestValidOPENs(t *testing.T) {
	const softwareVersion, hostName = 75, 73
	for name, parameters := range map[string][]byte{
		"original format":               originalFormat(usedCapabilities),
		"the longest in that format":    originalFormat(item(200, make([]byte, 251-len(usedCapabilities))...), usedCapabilities),
		"extended format":               extendedFormat(usedCapabilities),
		"more than 255 bytes":           extendedFormat(item(200, make([]byte, 255)...), usedCapabilities),
		"any first length but zero":     append([]byte{1}, extendedFormat(usedCapabilities)[1:]...),
		"a version without its length":  originalFormat(item(softwareVersion, []byte("FRRouting/10.5")...), usedCapabilities),
		"an empty host name":            originalFormat(item(hostName), usedCapabilities),
		"an empty list of next hops":    originalFormat(item(5), usedCapabilities),
		"a parameter of an unused type": slices.Concat([]byte{byte(5 + len(usedCapabilities))}, item(1, 7), item(2, usedCapabilities...)),
	} {
		if got, err := termsOf(parameters); err != nil || !reflect.DeepEqual(got, fullTerms) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestMalformedOPENs(t *testing.T) {
	for name, c := range map[string]struct {
		parameters []byte
		want       string
	}{
		"half an extended length":        {[]byte{255, 255, 0}, "parameters do not fit"},
		"a long extended length":         {[]byte{255, 255, 0, 4, 2, 0, 0}, "parameters do not fit"},
		"a long parameter":               {[]byte{3, 2, 2, 0}, "parameters do not fit"},
		"a long capability":              {originalFormat(usedCapabilities, []byte{200, 1}), "capabilities do not fit"},
		"a short ASN before another one": {originalFormat(item(65, 1, 2), usedCapabilities), "capability 65 cannot be read"},
	} {
		if _, err := termsOf(c.parameters); !isProtocolError(err) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

// FuzzUnusedCapability checks that no other capability changes the terms. FuzzReadMessage covers malformed OPENs.
func FuzzUnusedCapability(f *testing.F) {
	f.Add(uint8(75), []byte{0})
	f.Add(uint8(69), []byte{0, 1, 1})
	f.Fuzz(func(t *testing.T, code uint8, value []byte) {
		if slices.Contains([]uint8{1, 5, 64, 65}, code) {
			code = 200
		}
		other := item(code, value[:min(len(value), 200)]...)
		for _, parameters := range [][]byte{originalFormat(other, usedCapabilities), extendedFormat(other, usedCapabilities, other)} {
			if got, err := termsOf(parameters); err != nil || !reflect.DeepEqual(got, fullTerms) {
				t.Fatalf("got %+v, %v", got, err)
			}
		}
	})
}
