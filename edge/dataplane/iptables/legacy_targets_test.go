package iptables

import (
	"testing"

	"github.com/edgelb/edgelb/edge/model"
)

func FuzzWalkLegacy(f *testing.F) {
	entry := make([]byte, 152)
	entry[88], entry[90] = 112, 152
	f.Add(entry)
	f.Fuzz(func(t *testing.T, entries []byte) {
		visited := 0
		walkLegacy(model.IPv4, legacyInfo{}, entries, func(_, _ string, data []byte) { visited += len(data) })
		if visited > len(entries) {
			t.Errorf("visited %d bytes of %d", visited, len(entries))
		}
	})
}
