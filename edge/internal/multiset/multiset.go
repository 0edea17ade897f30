// Package multiset compares lists in which order does not count, and repeats do.
package multiset

// Difference returns what only next has and what only old has, each in its list's order.
func Difference[T comparable](old, next []T) (added, gone []T) {
	// Mostly the lists differ in one place.
	for len(old) > 0 && len(next) > 0 && old[0] == next[0] {
		old, next = old[1:], next[1:]
	}
	for len(old) > 0 && len(next) > 0 && old[len(old)-1] == next[len(next)-1] {
		old, next = old[:len(old)-1], next[:len(next)-1]
	}
	if len(old) == 0 || len(next) == 0 {
		return next, old
	}
	unmatched := make(map[T]int, len(old))
	for _, item := range old {
		unmatched[item]++
	}
	for _, item := range next {
		if unmatched[item] == 0 {
			added = append(added, item)
		} else {
			unmatched[item]--
		}
	}
	for _, item := range old {
		if unmatched[item] > 0 {
			unmatched[item]--
			gone = append(gone, item)
		}
	}
	return added, gone
}
