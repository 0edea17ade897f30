package dataplane_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// A large change is written in parts, so for a while a service has both old and new frontends.
func TestAnyPartOfAChangeLeavesWhatAFirstStartWrites(t *testing.T) {
	stateless := func(targetPort uint16) shape {
		return shape{protocol: model.UDP, ports: 4, backends: []backend{{1, 0, 2, targetPort}}, mode: model.ModeDirect, stateless: true}
	}
	ranges := shape{protocol: model.TCP, ports: 4, backends: evenly(2), portRanges: true, sourceRanges: 2}
	shifted := ranges
	shifted.shift = 20
	for name, shapes := range map[string][2]shape{
		"port ranges that overlap the old ones": {ranges, shifted},
		"pod ports that change hands":           {stateless(8000), stateless(8001)},
		"another layout": {
			{protocol: model.TCP, ports: 4, backends: evenly(2), sourceRanges: 3},
			{protocol: model.TCP, ports: 6, backends: evenly(90), sourceRanges: 2, affinity: time.Hour},
		},
	} {
		t.Run(name, func(t *testing.T) {
			kind, random := kernel{}, rand.New(rand.NewPCG(1, 2))
			n := startLoopNode(t, kind, theWorker)
			rules := &plan.Rules{Host: n.planner.Plan().Rules.Host, Frontends: map[plan.FrontendKey]*plan.Frontend{}}
			apply := func(changes []plan.FrontendChange) {
				if err := n.backend.Apply(t.Context(), rules, applied(rules, changes)); err != nil {
					t.Fatal(err)
				}
			}
			apply(shapes[0].set(n.planner).Frontends)
			changes := shapes[1].set(n.planner).Frontends
			slices.SortFunc(changes, func(a, b plan.FrontendChange) int { return a.Key().Compare(b.Key()) })
			random.Shuffle(len(changes), func(i, j int) { changes[i], changes[j] = changes[j], changes[i] })
			for part := range slices.Chunk(changes, 3) {
				apply(part)
				before := kind.state(t)
				if _, wrote := kind.startWith(t, rules); wrote {
					t.Fatalf("with %v, a restart wrote:\n%s", fmt.Sprint(slices.Collect(maps.Keys(rules.Frontends))), cmp.Diff(before, kind.state(t)))
				}
			}
		})
	}
}

func applied(rules *plan.Rules, changes []plan.FrontendChange) plan.RulesChange {
	for _, change := range changes {
		if rules.Frontends[change.Key()] = change.New; change.New == nil {
			delete(rules.Frontends, change.Key())
		}
	}
	return plan.RulesChange{Frontends: changes}
}
