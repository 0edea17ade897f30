package nftables

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"go4.org/netipx"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// The sets and maps here never change: a changed one is built beside the old one. An interval
// map that all services shared would be slow to change.

// maxLiterals is the most members that a rule lists itself. nft must write such a rule
// at once, so a longer list is a named set, which is filled over netlink in slices.
const maxLiterals = 500

// constant adds a set that is named after its members, which lack their set, and returns a reference to it.
func (f *fragment) constant(prefix string, spec setSpec, members []element) string {
	parts := append(make([]string, 0, 1+2*len(members)), spec.typeOf)
	for _, member := range members {
		parts = append(parts, member.key, member.value)
	}
	spec.name, spec.bulk = prefix+"_"+digest(parts...), true
	for _, member := range members {
		f.add(&spec, member.key, member.value)
	}
	return "@" + spec.name
}

// target is what a map has of an endpoint.
type target struct {
	fields []field
	typeOf string
	text   func(netip.AddrPort) string
	data   func(netip.AddrPort) string
}

func (d *dialect) toAddress() target {
	return target{[]field{d.address}, d.ip + " daddr", addressText, func(e netip.AddrPort) string { return addressKey(e.Addr()) }}
}

func toPort(protocol model.Protocol) target {
	return target{[]field{fieldPort}, protocol.String() + " dport", portText, func(e netip.AddrPort) string { return portValue(e.Port()) }}
}

func (d *dialect) toEndpoint(protocol model.Protocol) target {
	return target{[]field{d.address, fieldPort}, fmt.Sprintf("%s daddr . %s dport", d.ip, protocol), endpointText, endpointValue}
}

func addressText(endpoint netip.AddrPort) string { return endpoint.Addr().String() }
func portText(endpoint netip.AddrPort) string    { return strconv.Itoa(int(endpoint.Port())) }
func endpointText(endpoint netip.AddrPort) string {
	return addressText(endpoint) + " . " + portText(endpoint)
}

func endpointValue(endpoint netip.AddrPort) string {
	return string(newTuple().address(endpoint.Addr()).port(endpoint.Port()))
}

// slotMap looks a slot up in a map with one interval for each endpoint, whatever its weight.
func (f *fragment) slotMap(slot string, endpoints []plan.WeightedEndpoint, to target) string {
	var first, next uint32
	if len(endpoints) <= maxLiterals {
		intervals := make([]string, len(endpoints))
		for i, endpoint := range endpoints {
			first, next = next, next+endpoint.Weight
			intervals[i] = span(first, next-1) + " : " + to.text(endpoint.AddrPort)
		}
		return slot + " map " + braces(intervals)
	}
	intervals := make([]element, len(endpoints))
	for i, endpoint := range endpoints {
		first, next = next, next+endpoint.Weight
		key := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(newTuple(), first), next-1)
		intervals[i] = element{key: string(key), value: to.data(endpoint.AddrPort)}
	}
	spec := setSpec{key: []field{fieldSlot}, value: to.fields, typeOf: "numgen random mod 2 : " + to.typeOf, interval: true}
	return slot + " map " + f.constant("slots", spec, intervals)
}

// addressMap returns a map from each endpoint's address to the endpoint.
func (f *fragment) addressMap(d *dialect, endpoints []netip.AddrPort) string {
	if len(endpoints) <= maxLiterals {
		pairs := make([]string, len(endpoints))
		for i, endpoint := range endpoints {
			pairs[i] = addressText(endpoint) + " : " + endpointText(endpoint)
		}
		return braces(pairs)
	}
	pairs := make([]element, len(endpoints))
	for i, endpoint := range endpoints {
		pairs[i] = element{key: addressKey(endpoint.Addr()), value: endpointValue(endpoint)}
	}
	return f.constant("ports", setSpec{key: []field{d.address}, value: []field{d.address, fieldPort}}, pairs)
}

// prefixSet returns a set of prefixes that do not overlap.
func (f *fragment) prefixSet(d *dialect, prefixes []netip.Prefix) string {
	if len(prefixes) <= maxLiterals {
		return literalSet(prefixes)
	}
	ranges := make([]element, len(prefixes))
	for i, prefix := range prefixes {
		ranges[i].key = string(newTuple().address(prefix.Addr()).address(netipx.PrefixLastIP(prefix)))
	}
	return f.constant("ranges", setSpec{key: []field{d.address}, interval: true}, ranges)
}

// literalSet returns an anonymous set.
func literalSet[T fmt.Stringer](members []T) string {
	texts := make([]string, len(members))
	for i, member := range members {
		texts[i] = member.String()
	}
	return braces(texts)
}

func braces(members []string) string { return "{ " + strings.Join(members, ", ") + " }" }
