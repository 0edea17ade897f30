package nftables

import (
	"maps"
	"slices"

	"sigs.k8s.io/knftables"

	"github.com/edgelb/edgelb/edge/plan"
)

// table holds what one of edgelb's tables should have, and what it is believed
// to have. The difference is the work, at start, after drift and on a change.
type table struct {
	name     string
	family   knftables.Family
	protocol uint8
	makeBase func(*plan.Host, *table) fragment

	chains map[string]*heldChain
	sets   map[string]*heldSet
	base   fragment
	// baseStale is set when an optional set comes or goes.
	baseStale bool

	kernel      inventory
	dirtyChains map[string]struct{}
	dirtySets   map[string]struct{}
}

// inventory is a table's structure in the kernel.
type inventory struct {
	exists, dormant bool
	// chains maps names to fingerprints.
	chains map[string]string
	sets   map[string]bool
}

func newInventory() inventory { return inventory{chains: map[string]string{}, sets: map[string]bool{}} }

type heldChain struct {
	chain
	holders int
}

type heldSet struct {
	*setSpec
	holders  int
	elements map[string]heldValue
	// before has the kernel's value for each key that may have changed. It is
	// nil until the set has been written, when every element is new.
	before map[string]heldValue
	// disputed has each holder's value for the keys whose holders differ, as they
	// can while a change is written in parts. The lowest is the element's.
	disputed map[string][]string
}

// heldValue is absent if it has no holders.
type heldValue struct {
	value   string
	holders int32
}

func newTable(family knftables.Family, protocol uint8, makeBase func(*plan.Host, *table) fragment) *table {
	return &table{
		name: TableName, family: family, protocol: protocol, makeBase: makeBase,
		chains: map[string]*heldChain{}, sets: map[string]*heldSet{}, baseStale: true,
		kernel: newInventory(), dirtyChains: map[string]struct{}{}, dirtySets: map[string]struct{}{},
	}
}

func (t *table) has(spec *setSpec) bool { return t.sets[spec.name] != nil }

func (t *table) keys(spec *setSpec) []string {
	if !t.has(spec) {
		return nil
	}
	return slices.Sorted(maps.Keys(t.sets[spec.name].elements))
}

func (t *table) set(spec *setSpec) *heldSet {
	set := t.sets[spec.name]
	if set == nil {
		set = &heldSet{setSpec: spec, elements: map[string]heldValue{}}
		t.sets[spec.name] = set
		t.baseStale = t.baseStale || spec.optional
	}
	t.dirtySets[spec.name] = struct{}{}
	return set
}

// hold takes a fragment in with by = 1, and lets it go with by = -1.
func (t *table) hold(f fragment, by int) {
	for _, c := range f.chains {
		held := t.chains[c.name]
		if held == nil {
			held = &heldChain{}
			t.chains[c.name] = held
		}
		if held.holders == 0 {
			held.chain = c
		}
		held.holders += by
		t.dirtyChains[c.name] = struct{}{}
	}
	for _, spec := range f.sets {
		t.set(spec).holders += by
	}
	var set *heldSet
	for _, e := range f.elements {
		if set == nil || set.setSpec != e.set {
			set = t.set(e.set)
		}
		old := set.elements[e.key]
		if _, noted := set.before[e.key]; set.before != nil && !noted {
			set.before[e.key] = old
		}
		if old.holders > 0 && (old.value != e.value || set.disputed[e.key] != nil) {
			e.value = set.dispute(e, old, by)
		}
		if holders := old.holders + int32(by); holders > 0 {
			set.elements[e.key] = heldValue{e.value, holders}
		} else {
			delete(set.elements, e.key)
		}
		t.baseStale = t.baseStale || set.virtual
	}
}

// dispute adds or removes one holder's value, and returns the element's.
func (s *heldSet) dispute(e element, old heldValue, by int) string {
	values := s.disputed[e.key]
	if values == nil {
		values = slices.Repeat([]string{old.value}, int(old.holders))
	}
	if at, found := slices.BinarySearch(values, e.value); by > 0 {
		values = slices.Insert(values, at, e.value)
	} else if found {
		values = slices.Delete(values, at, at+1)
	}
	if s.disputed == nil {
		s.disputed = map[string][]string{}
	}
	if s.disputed[e.key] = values; values[0] == values[len(values)-1] {
		delete(s.disputed, e.key)
	}
	return values[0]
}

func (t *table) refreshBase(host *plan.Host) {
	if !t.baseStale {
		return
	}
	next := t.makeBase(host, t)
	t.hold(t.base, -1)
	t.hold(next, 1)
	t.base, t.baseStale = next, false
}

// prune forgets the sets that nothing holds any more.
func (t *table) prune() {
	for name := range t.dirtySets {
		if set := t.sets[name]; set != nil && set.holders == 0 && len(set.elements) == 0 {
			delete(t.sets, name)
			t.baseStale = t.baseStale || set.optional
		}
	}
}

// believe replaces the belief about the kernel, and makes all of it work to check.
func (t *table) believe(found inventory) {
	t.kernel = found
	for name := range found.chains {
		t.dirtyChains[name] = struct{}{}
	}
	for name := range found.sets {
		t.dirtySets[name] = struct{}{}
	}
}

// elementChanges returns the elements to delete and to add, and counts them as written.
func (t *table) elementChanges() (gone, added []element) {
	for _, name := range slices.Sorted(maps.Keys(t.dirtySets)) {
		set := t.sets[name]
		if set == nil || set.virtual || set.dynamic {
			continue
		}
		if set.before == nil {
			added = slices.Grow(added, len(set.elements))
			for key, held := range set.elements {
				added = append(added, element{set.setSpec, key, held.value})
			}
		}
		for key, old := range set.before {
			now := set.elements[key]
			if (old.holders > 0) == (now.holders > 0) && old.value == now.value {
				continue
			}
			if old.holders > 0 {
				gone = append(gone, element{set: set.setSpec, key: key})
			}
			if now.holders > 0 {
				added = append(added, element{set.setSpec, key, now.value})
			}
		}
		set.before = map[string]heldValue{}
	}
	return gone, added
}
