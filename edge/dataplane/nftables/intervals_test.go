package nftables

import "testing"

func TestAnIntervalIsReadAsItWasWritten(t *testing.T) {
	const first = "\x00\x05"
	for last, want := range map[string]string{first: "\x00\x06", "\x00\xff": "\x01\x00", "\xff\xfe": "\xff\xff", "\xff\xff": ""} {
		end, ok := endAfter(last)
		if end != want || ok != (want != "") {
			t.Errorf("the end after %x is %x (%t), want %x", last, end, ok, want)
		}
		ends := []string{"\x00\x00", first} // of nft's own first interval, and of the one before
		if ok {
			ends = append(ends, end)
		}
		if got := lastBefore(ends, first); got != last {
			t.Errorf("the interval to %x is read as one to %x", last, got)
		}
	}
}
