package edge

import (
	"strings"
	"testing"

	"github.com/edgelb/edgelb/edge/model"
)

func TestCutOff(t *testing.T) {
	names := func(list string) (names []model.NodeName) {
		for name := range strings.FieldsSeq(list) {
			names = append(names, model.NodeName(name))
		}
		return names
	}
	for _, c := range []struct {
		name                          string
		pods, silent, otherEdgeMisses string
		want                          bool
	}{
		{"one worker of two is dead", "w1 w2", "w1", "w1", false},
		{"it reaches no worker, and the API says nothing", "w1 w2", "w1 w2 other", "", true},
		{"it reaches no worker, and the other edge does", "w1 w2", "w1 w2 other", "self", true},
		{"the same, with pods of its own", "self w1", "w1 other", "self", true},
		{"all the rest may have died", "self w1", "w1 other", "", false},
		{"the second of two nodes missed this one, then died", "self other", "other", "self", false},
		{"every probe fails", "w1 w2", "w1 w2 other", "self w1 w2", false},
		{"every probe fails, with pods on edges", "self other w1", "w1 other", "self w1", false},
		{"only its own pods", "self", "other", "self", false},
	} {
		l := liveness{silent: map[model.NodeName]bool{}}
		for _, name := range names(c.silent) {
			l.silent[name] = true
		}
		edges := map[model.NodeName]EdgeReport{"self": {}, "other": {Unreachable: names(c.otherEdgeMisses)}}
		if got := l.cutOff("self", names(c.pods), edges); got != c.want {
			t.Errorf("%s: cut off = %t", c.name, got)
		}
	}
}
