package nftables

import (
	"context"
	"slices"

	"github.com/edgelb/edgelb/edge/dataplane"
	"github.com/edgelb/edgelb/edge/internal/multiset"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// sliceElements take the kernel a few milliseconds.
const sliceElements = 500

// Split implements dataplane.Backend.
func (b *Backend) Split(changes []plan.FrontendChange) func() []dataplane.Write {
	r := b.ruleset
	return func() (writes []dataplane.Write) {
		for rest := changes; len(rest) > 0; {
			count := 0
			for cost := 0; count < len(rest) && cost < dataplane.SmallCost; count++ {
				cost += rest[count].Cost()
			}
			for _, edit := range r.split(rest[:count]) {
				writes = append(writes, func(ctx context.Context, rules *plan.Rules) error {
					edit()
					return b.write(ctx, &rules.Host)
				})
			}
			rest = rest[count:]
		}
		return writes
	}
}

// tableChange is a change of frontends as one table sees it.
type tableChange struct {
	// frame has the chains and sets of old and new, which elements need for as long as they come and go.
	frame fragment
	sets  map[string]*setSpec
	// old and next are the bulk elements.
	old, next []element
}

// take returns the fragment without its bulk.
func (c *tableChange) take(f fragment, bulk *[]element) fragment {
	c.frame.chains, c.frame.sets = append(c.frame.chains, f.chains...), append(c.frame.sets, f.sets...)
	for i, e := range f.elements {
		if c.sets[e.set.name] == nil {
			if c.sets[e.set.name] = e.set; !e.set.virtual {
				c.frame.sets = append(c.frame.sets, e.set)
			}
		}
		f.elements[i].set = c.sets[e.set.name] // so that equal elements compare equal
	}
	*bulk = append(*bulk, f.bulk().elements...)
	return f.withoutBulk()
}

// split reads only the settings. Its edits add the new bulk, switch the frontends over, and remove the old bulk.
func (r *ruleset) split(changes []plan.FrontendChange) []func() {
	tables, built := map[model.Family]*tableChange{}, map[*plan.Frontend]fragment{}
	for _, change := range changes {
		family := model.FamilyOf(change.Key().Address)
		if tables[family] == nil {
			tables[family] = &tableChange{sets: map[string]*setSpec{}}
		}
		c := tables[family]
		if change.Old != nil {
			built[change.Old] = c.take(r.fragmentOf(change.Old), &c.old)
		}
		if change.New != nil {
			built[change.New] = c.take(r.fragmentOf(change.New), &c.next)
		}
	}
	var before, after []func()
	frames, size := map[model.Family]fragment{}, 0
	for family, c := range tables {
		added, gone := multiset.Difference(c.old, c.next)
		frames[family], size = c.frame, size+len(added)+len(gone)
		replaced := replacements(added, &gone)
		for start := 0; start < len(added); start += sliceElements {
			end := min(start+sliceElements, len(added))
			before = append(before, func() {
				for _, old := range replaced[start:end] {
					if old.set != nil {
						r.byFamily[family].hold(fragment{elements: []element{old}}, -1)
					}
				}
				r.byFamily[family].hold(fragment{elements: added[start:end]}, 1)
			})
		}
		for slice := range slices.Chunk(gone, sliceElements) {
			after = append(after, func() { r.byFamily[family].hold(fragment{elements: slice}, -1) })
		}
	}
	switchOver := func() {
		r.change(changes, func(frontend *plan.Frontend) fragment {
			if f, known := built[frontend]; known {
				return f
			}
			return r.fragmentOf(frontend).withoutBulk()
		})
	}
	edits := slices.Concat(before, []func(){switchOver}, after)
	if size <= sliceElements {
		return []func(){func() {
			for _, edit := range edits {
				edit()
			}
		}}
	}
	holdFrames := func(by int) []func() {
		return []func(){func() {
			for family, frame := range frames {
				r.byFamily[family].hold(frame, by)
			}
		}}
	}
	return slices.Concat(holdFrames(1), edits, holdFrames(-1))
}

// replacements takes out of gone the map elements that only get another value. It returns them in the places of their successors.
func replacements(added []element, gone *[]element) []element {
	byKey := map[element]int{}
	for i, e := range added {
		if e.set.value != nil && len(*gone) > 0 {
			byKey[element{set: e.set, key: e.key}] = i
		}
	}
	replaced := make([]element, len(added))
	*gone = slices.DeleteFunc(*gone, func(e element) bool {
		i, found := byKey[element{set: e.set, key: e.key}]
		if found = found && replaced[i].set == nil; found {
			replaced[i] = e
		}
		return found
	})
	return replaced
}
