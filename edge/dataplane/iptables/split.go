package iptables

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/edgelb/edgelb/edge/dataplane"
	"github.com/edgelb/edgelb/edge/internal/multiset"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

const (
	// sliceRules take about as long to write as iptables-restore takes to start.
	sliceRules = 750
	// A leaf rewrites the chain that it joins, so only trying tells how many make a slice.
	leavesAtATime = 25
)

// Split implements dataplane.Backend.
func (b *Backend) Split(changes []plan.FrontendChange) func() []dataplane.Write {
	rulesets := make([]*ruleset, len(b.stacks))
	for i, s := range b.stacks {
		rulesets[i] = s.wanted
	}
	return func() (writes []dataplane.Write) {
		for i, r := range rulesets {
			edits := r.split(changes)
			for at, edit := range edits {
				writes = append(writes, func(ctx context.Context, _ *plan.Rules) error {
					if b.stacks[i].wanted != r {
						return nil // a new scope has rebuilt all, with this change in it
					}
					edit()
					if r.settle(); r.chains.rewritten < sliceRules && at < len(edits)-1 {
						return nil
					}
					return b.write(ctx, b.stacks[i], r.chains.takeChanges())
				})
			}
		}
		return writes
	}
}

// split reads only the scope. Its edits add the new bulk, switch the frontends over, and remove the old bulk.
func (r *ruleset) split(changes []plan.FrontendChange) []func() {
	var oldBulk, newBulk []leaf
	var switches []func()
	for _, change := range changes {
		if model.FamilyOf(change.Key().Address) == r.scope.family {
			old, next := r.shareOf(change.Old), r.shareOf(change.New)
			oldBulk, newBulk, old.bulk, next.bulk = append(oldBulk, old.bulk...), append(newBulk, next.bulk...), nil, nil
			switches = append(switches, r.switchOver(old, next)...)
		}
	}
	added, gone := multiset.Difference(oldBulk, newBulk)
	return slices.Concat(inOrder(added, r.add), switches, inOrder(gone, r.remove))
}

// inOrder keeps the leaves of a chain together, so that it is rewritten once.
func inOrder(leaves []leaf, edit func(*share)) (edits []func()) {
	slices.SortFunc(leaves, func(a, b leaf) int {
		return cmp.Or(strings.Compare(a.kind.root, b.kind.root), strings.Compare(a.text, b.text))
	})
	for some := range slices.Chunk(leaves, leavesAtATime) {
		edits = append(edits, func() { edit(&share{bulk: some}) })
	}
	return edits
}

// switchOver holds the parts of both shares a second time, so that they come and go one by one.
func (r *ruleset) switchOver(old, next *share) (edits []func()) {
	oldParts, newParts := old.eachPart(), next.eachPart()
	for _, part := range newParts {
		edits = append(edits, func() { r.add(part) })
	}
	edits = append(edits, func() {
		for _, part := range oldParts {
			r.add(part)
		}
		r.remove(old)
		r.add(next)
		for _, part := range newParts {
			r.remove(part)
		}
	})
	for _, part := range oldParts {
		edits = append(edits, func() { r.remove(part) })
	}
	return edits
}

func (s *share) eachPart() (parts []*share) {
	for _, id := range s.parts {
		parts = append(parts, &share{chains: map[chainID][]string{id: s.chains[id]}})
	}
	return parts
}
