package iptables

import (
	"context"
	"slices"

	"github.com/edgelb/edgelb/edge/dataplane"
	"github.com/edgelb/edgelb/edge/internal/multiset"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// sliceRules take about as long to write as iptables-restore takes to start.
const sliceRules = 1000

// Split implements dataplane.Backend.
func (b *Backend) Split(changes []plan.FrontendChange) func() []dataplane.Write {
	rulesets := make([]*ruleset, len(b.stacks))
	for i, s := range b.stacks {
		rulesets[i] = s.wanted
	}
	return func() (writes []dataplane.Write) {
		for i, r := range rulesets {
			for _, edit := range r.split(changes) {
				writes = append(writes, func(ctx context.Context, _ *plan.Rules) error {
					if b.stacks[i].wanted != r {
						return nil // a new scope has rebuilt all, with this change in it
					}
					edit()
					return b.write(ctx, b.stacks[i], r.flush())
				})
			}
		}
		return writes
	}
}

// split reads only the scope. Its edits add the new bulk, switch the frontends over, and remove the old bulk.
func (r *ruleset) split(changes []plan.FrontendChange) []func() {
	var olds, news, parts []*share
	var oldBulk, newBulk []leaf
	for _, change := range changes {
		if model.FamilyOf(change.Key().Address) != r.scope.family {
			continue
		}
		if change.Old != nil {
			s := frontendShare(change.Old, r.scope)
			olds, oldBulk, s.bulk = append(olds, s), append(oldBulk, s.bulk...), nil
		}
		if change.New != nil {
			s := frontendShare(change.New, r.scope)
			news, newBulk, s.bulk = append(news, s), append(newBulk, s.bulk...), nil
			for _, id := range s.parts {
				parts = append(parts, &share{chains: map[chainID][]string{id: s.chains[id]}})
			}
		}
	}
	if len(olds)+len(news) == 0 {
		return nil
	}
	added, gone := multiset.Difference(oldBulk, newBulk)
	if len(added)+len(gone) <= sliceRules {
		olds, news, added, gone = append(olds, &share{bulk: gone}), append(news, &share{bulk: added}), nil, nil
	}
	var edits []func()
	for slice := range slices.Chunk(added, sliceRules) {
		edits = append(edits, func() { r.add(&share{bulk: slice}) })
	}
	for _, part := range parts {
		edits = append(edits, func() { r.add(part) })
	}
	edits = append(edits, func() {
		for _, s := range slices.Concat(olds, parts) {
			r.remove(s)
		}
		for _, s := range news {
			r.add(s)
		}
	})
	for slice := range slices.Chunk(gone, sliceRules) {
		edits = append(edits, func() { r.remove(&share{bulk: slice}) })
	}
	return edits
}
