package multiset

import "testing"

func TestDifference(t *testing.T) {
	for _, test := range []struct{ old, next, added, gone string }{
		{"", "", "", ""},
		{"abc", "abc", "", ""},
		{"", "ab", "ab", ""},
		{"ab", "", "", "ab"},
		{"abc", "cab", "", ""},
		{"abcd", "axyd", "xy", "bc"},
		{"aab", "abb", "b", "a"},
		{"aa", "aaa", "a", ""},
		{"xaay", "zawb", "zwb", "xay"},
	} {
		added, gone := Difference([]byte(test.old), []byte(test.next))
		if string(added) != test.added || string(gone) != test.gone {
			t.Errorf("%q to %q adds %q and removes %q, want %q and %q", test.old, test.next, added, gone, test.added, test.gone)
		}
	}
}
