package nftables

import (
	"slices"
	"strings"
)

// hasEnds reports whether the kernel keeps each interval as two elements: its first value,
// and an end, which is the value after its last. Only concatenations are kept as one.
func (s *setSpec) hasEnds() bool { return s.interval && len(s.key) == 1 }

// endAfter returns false for the highest value: an interval that reaches it has no end.
func endAfter(last string) (end string, ok bool) {
	number := []byte(last)
	for i := len(number) - 1; i >= 0; i-- {
		if number[i]++; number[i] != 0 {
			return string(number), true
		}
	}
	return "", false
}

// lastBefore returns the last value of the interval that begins with first. The ends are sorted.
func lastBefore(ends []string, first string) string {
	at, equal := slices.BinarySearch(ends, first)
	if equal {
		at++
	}
	if at == len(ends) {
		return strings.Repeat("\xff", len(first))
	}
	number := []byte(ends[at])
	for i := len(number) - 1; i >= 0; i-- {
		if number[i]--; number[i] != 0xff {
			break
		}
	}
	return string(number)
}
