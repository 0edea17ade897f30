// Package iprange reads and writes the address ranges of pools and of EdgeNode status.
package iprange

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"go4.org/netipx"
)

// ParseAddress reads an address as the API server does: with no zone, and no IPv4 in IPv6 form.
func ParseAddress(text string) (netip.Addr, error) {
	address, err := netip.ParseAddr(text)
	if err != nil || address.Zone() != "" || address.Is4In6() {
		return netip.Addr{}, fmt.Errorf("%.100q is not an IP address", text)
	}
	return address, nil
}

// Parse reads a CIDR, a range "first-last" or a single address. Spaces around the parts do not count.
func Parse(text string) (netipx.IPRange, error) {
	text = strings.TrimSpace(text)
	if strings.Contains(text, "/") {
		prefix, err := netip.ParsePrefix(text)
		if err != nil || prefix.Addr().Is4In6() {
			return netipx.IPRange{}, fmt.Errorf("%.100q is not a CIDR", text)
		}
		if prefix != prefix.Masked() {
			return netipx.IPRange{}, fmt.Errorf("%q does not start at the first address of its network, %s", text, prefix.Masked())
		}
		return netipx.RangeOfPrefix(prefix), nil
	}
	firstText, lastText, isRange := strings.Cut(text, "-")
	if !isRange {
		lastText = firstText
	}
	first, err := ParseAddress(strings.TrimSpace(firstText))
	if err != nil {
		return netipx.IPRange{}, err
	}
	last, err := ParseAddress(strings.TrimSpace(lastText))
	switch {
	case err != nil:
		return netipx.IPRange{}, err
	case first.Is4() != last.Is4():
		return netipx.IPRange{}, fmt.Errorf("the ends of %q are of different IP families", text)
	case last.Less(first):
		return netipx.IPRange{}, fmt.Errorf("%q ends before it starts", text)
	}
	return netipx.IPRangeFrom(first, last), nil
}

// ParseSet reads a pool's entries, or what Format wrote. Beside any error it
// returns the set of the entries that it could read.
func ParseSet[Text ~string](entries []Text) (*netipx.IPSet, error) {
	var builder netipx.IPSetBuilder
	var failures []error
	for _, entry := range entries {
		parsed, err := Parse(string(entry))
		if err != nil {
			failures = append(failures, err)
			continue
		}
		builder.AddRange(parsed)
	}
	set, err := builder.IPSet()
	return set, errors.Join(append(failures, err)...)
}

// ParseSource reads a CIDR, whose host bits do not count, or a single address.
func ParseSource(text string) (netip.Prefix, error) {
	text = strings.TrimSpace(text)
	if address, err := ParseAddress(text); err == nil {
		return netip.PrefixFrom(address, address.BitLen()), nil
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil || prefix.Addr().Is4In6() {
		return netip.Prefix{}, fmt.Errorf("%.100q is not a CIDR or an IP address", text)
	}
	return prefix.Masked(), nil
}

// Sources reads a list that the API server has checked. It returns nil for an empty one.
func Sources[Text ~string](entries []Text) *netipx.IPSet {
	if len(entries) == 0 {
		return nil
	}
	var builder netipx.IPSetBuilder
	for _, entry := range entries {
		if prefix, err := ParseSource(string(entry)); err == nil {
			builder.AddPrefix(prefix)
		}
	}
	set, _ := builder.IPSet() // it fails only for invalid prefixes
	return set
}

// Format writes addresses, given in any order, as the fewest sorted entries "address" or "first-last".
func Format(addresses []netip.Addr) []string {
	var builder netipx.IPSetBuilder
	for _, address := range addresses {
		builder.Add(address)
	}
	set, _ := builder.IPSet() // it fails only for zero addresses, which it leaves out
	var entries []string
	for _, run := range set.Ranges() {
		if run.From() == run.To() {
			entries = append(entries, run.From().String())
		} else {
			entries = append(entries, run.String())
		}
	}
	return entries
}
