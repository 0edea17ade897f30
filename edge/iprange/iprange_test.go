package iprange

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"203.0.113.0/24":          "203.0.113.0-203.0.113.255",
		"192.0.2.10-192.0.2.20":   "192.0.2.10-192.0.2.20",
		"192.0.2.7":               "192.0.2.7-192.0.2.7",
		"2001:DB8::/126":          "2001:db8::-2001:db8::3",
		"203.0.113.5/24":          "first address of its network, 203.0.113.0/24",
		"203.0.113.0/33":          "not a CIDR",
		"192.0.2.20-192.0.2.10":   "ends before it starts",
		"192.0.2.1-2001:db8::1":   "different IP families",
		"192.0.2.1-":              "not an IP address",
		"fe80::1%eth0":            "not an IP address",
		"::ffff:192.0.2.1":        "not an IP address",
		"192.0.2.1 - 192.0.2.2":   "192.0.2.1-192.0.2.2",
		" 192.0.2.32/28\t":        "192.0.2.32-192.0.2.47",
		"192.0. 2.1":              "not an IP address",
		"192.0.2.1-192.0.2.2-3.4": "not an IP address",
	} {
		parsed, err := Parse(text)
		if err == nil && parsed.String() != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%q) = %v, %v; want %s", text, parsed, err, want)
		}
	}
}

func TestParseSource(t *testing.T) {
	for text, want := range map[string]string{
		"198.51.100.66": "198.51.100.66/32", " 198.51.100.66/24 ": "198.51.100.0/24", "2001:DB8::1": "2001:db8::1/128", "::/0": "::/0",
		"::ffff:192.0.2.1": "not a CIDR", "fe80::1%eth0": "not a CIDR", "192.0.2.1-192.0.2.9": "not a CIDR", "": "not a CIDR",
	} {
		parsed, err := ParseSource(text)
		if err == nil && parsed.String() != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("ParseSource(%q) = %v, %v; want %s", text, parsed, err, want)
		}
	}
}

func TestParseSetKeepsTheGoodEntries(t *testing.T) {
	set, err := ParseSet([]string{"192.0.2.1", "nonsense"})
	if err == nil || !set.Contains(netip.MustParseAddr("192.0.2.1")) {
		t.Errorf("got %v, %v", set.Ranges(), err)
	}
}

func TestFormatJoinsNeighbours(t *testing.T) {
	var addresses []netip.Addr
	for _, text := range strings.Fields("2001:db8::1 192.0.2.3 192.0.2.1 192.0.2.9 192.0.2.2 192.0.2.2") {
		addresses = append(addresses, netip.MustParseAddr(text))
	}
	if got, want := Format(addresses), []string{"192.0.2.1-192.0.2.3", "192.0.2.9", "2001:db8::1"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"203.0.113.0/24", "::/0", "192.0.2.1-192.0.2.9", "::1-::ffff:0:0", "-", "/"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if parsed, err := Parse(text); err == nil && !parsed.IsValid() {
			t.Errorf("%q gave the invalid range %v", text, parsed)
		}
		if parsed, err := ParseSource(text); err == nil && (!parsed.IsValid() || parsed != parsed.Masked()) {
			t.Errorf("%q gave the source %v", text, parsed)
		}
	})
}

func FuzzFormatRoundTrip(f *testing.F) {
	f.Add([]byte{1, 2, 3, 9, 255, 0})
	f.Fuzz(func(t *testing.T, hosts []byte) {
		address := func(host byte) netip.Addr { return netip.AddrFrom4([4]byte{192, 0, 2, host}) }
		var addresses []netip.Addr
		for _, host := range hosts {
			addresses = append(addresses, address(host))
		}
		set, err := ParseSet(Format(addresses))
		if err != nil {
			t.Fatal(err)
		}
		for host := range 256 {
			if set.Contains(address(byte(host))) != slices.Contains(hosts, byte(host)) {
				t.Errorf("host %d differs after the round trip of %v", host, hosts)
			}
		}
	})
}
