package iptables

import (
	"cmp"
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"net/netip"
	"strings"

	"github.com/edgelb/edgelb/edge/model"
)

// table names an iptables table.
type table string

const (
	raw    table = "raw"
	mangle table = "mangle"
	nat    table = "nat"
	filter table = "filter"
)

// tables is the order of writing: a frontend translates before it refuses,
// and is translated before its SYNs go untracked.
var tables = []table{mangle, nat, filter, raw}

// chainPrefix starts the name of every chain that edgelb owns.
const chainPrefix = "EDGELB-"

// chainID names a chain within one family.
type chainID struct {
	table table
	name  string
}

func (c chainID) compare(other chainID) int {
	return cmp.Or(cmp.Compare(c.table, other.table), cmp.Compare(c.name, other.name))
}

// hooks are the built-in chains whose first rule, after Felix's, must jump to
// edgelb's chain of the same name. None of those accepts a packet that edgelb will not
// drop later, so being first takes no decision away from the rules that follow.
var hooks = []chainID{
	{raw, "PREROUTING"}, {raw, "OUTPUT"},
	{mangle, "PREROUTING"}, {mangle, "FORWARD"}, {mangle, "OUTPUT"}, {mangle, "POSTROUTING"},
	{nat, "PREROUTING"}, {nat, "OUTPUT"}, {nat, "POSTROUTING"},
	{filter, "INPUT"}, {filter, "FORWARD"}, {filter, "OUTPUT"},
}

// hookRule returns the rule that leads from a built-in chain to edgelb's.
func hookRule(builtin chainID) string { return "-j " + chainPrefix + builtin.name }

// digest returns 16 characters that stand for text in a name.
func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return base32.StdEncoding.EncodeToString(sum[:10])
}

// hashedName makes a chain name. A tag of up to four letters keeps it within
// the 28 characters that iptables allows.
func hashedName(tag, identity string) string { return chainPrefix + tag + "-" + digest(identity) }

// The functions below, like all rule text in this package, write exactly what
// iptables-save prints, so that comparing with the kernel is comparing text.

// rule joins the parts that are not empty.
func rule(parts ...string) string {
	var text strings.Builder
	for _, part := range parts {
		if part != "" && text.Len() > 0 {
			text.WriteByte(' ')
		}
		text.WriteString(part)
	}
	return text.String()
}

func from(prefix netip.Prefix) string { return addressMatch("-s ", prefix) }
func to(prefix netip.Prefix) string   { return addressMatch("-d ", prefix) }

func addressMatch(option string, prefix netip.Prefix) string {
	if prefix.Bits() == 0 {
		return ""
	}
	return option + prefix.Masked().String()
}

func markValue(value, mask uint32) string { return fmt.Sprintf("%#x/%#x", value, mask) }

func flowMarked(value, mask uint32) string { return "-m connmark --mark " + markValue(value, mask) }
func flowMarkedAny(mask uint32) string     { return "-m connmark ! --mark " + markValue(0, mask) }
func markFlow(value, mask uint32) string   { return "-j CONNMARK --set-xmark " + markValue(value, mask) }
func markPacket(value, mask uint32) string { return "-j MARK --set-xmark " + markValue(value, mask) }

// owned matches a "mark" or "connmark" that edgelb wrote, with a bit of the mask set and none of unset.
func owned(module string, marks model.Marks, unset uint32) string {
	match := rule("-m", module, "! --mark", markValue(0, marks.Mask))
	if mask := marks.Owned(unset); mask != 0 {
		return rule("-m", module, "--mark", markValue(marks.Owner, mask), match)
	}
	return match
}

func ownFlow(marks model.Marks, value uint32) string {
	return markFlow(marks.Owned(value), marks.Owned(marks.All()))
}

func ownPacket(marks model.Marks, value uint32) string {
	return markPacket(marks.Owned(value), marks.Owned(marks.Mask))
}

// comment labels a rule with its owner. Kubernetes names need no escaping;
// any other character is replaced so that it cannot end the rule.
func comment(owner model.Owner) string {
	text := strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' || strings.ContainsRune(`"'\`, r) {
			return '?'
		}
		return r
	}, owner.String())
	const longest = 255
	return `-m comment --comment "` + text[:min(len(text), longest)] + `"`
}

// Matches and targets that several chains use.
const (
	fromDevices    = "-i " + model.DevicePrefix + "+"
	toDevices      = "-o " + model.DevicePrefix + "+"
	fromNode       = "-m addrtype --src-type LOCAL"
	notFromNode    = "-m addrtype ! --src-type LOCAL"
	original       = "-m conntrack --ctdir ORIGINAL"
	reply          = "-m conntrack --ctdir REPLY"
	translated     = "-m conntrack --ctstate DNAT"
	firstPacket    = "-m conntrack ! --ctstatus CONFIRMED"
	bareSYN        = "-m tcp --tcp-flags FIN,SYN,RST,ACK SYN"
	notBareSYN     = "-m tcp ! --tcp-flags FIN,SYN,RST,ACK SYN"
	anySYN         = "-m tcp --tcp-flags SYN,RST SYN"
	noTrack        = "-j CT --notrack"
	stripTimestamp = "-j TCPOPTSTRIP --strip-options 8"
	drop           = "-j DROP"
	leave          = "-j RETURN"
	masquerade     = "-j MASQUERADE --random-fully"
)

// byFamily returns the value for the family.
func byFamily[T any](family model.Family, ipv4, ipv6 T) T {
	if family == model.IPv4 {
		return ipv4
	}
	return ipv6
}
