package model_test

import (
	"slices"
	"testing"

	"github.com/edgelb/edgelb/edge/model"
)

func FuzzParseRevisions(f *testing.F) {
	for _, seed := range []string{"", "AAAAAQ", "/////wAAAAE", "AAAA", "not base64"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		parsed := model.ParseRevisions(text)
		if again := model.ParseRevisions(parsed.String()); !slices.Equal(parsed, again) || !slices.IsSorted(parsed) {
			t.Errorf("%q gives %v, and then %v", text, parsed, again)
		}
	})
}

func TestRevisionsTakeLittleRoom(t *testing.T) {
	var all model.Revisions
	for i := range 3000 {
		all = append(all, model.Revision(2*i))
	}
	if got := len(all.String()); got != 16000 {
		t.Errorf("got %d bytes, want 16000", got)
	}
	if parsed := model.ParseRevisions(all.String()); !parsed.Has(4000) || parsed.Has(4001) {
		t.Error("the parsed revisions should have 4000, and not 4001")
	}
}
