package iptables

import (
	"maps"
	"math/bits"
	"slices"
	"sort"
	"strings"

	"github.com/edgelb/edgelb/edge/model"
)

// treeKind describes one lookup: a root chain, and below it chains that each
// narrow the address, protocol or port.
type treeKind struct {
	table table
	root  string
	tag   string // for the names of inner chains
	match func(selector) string
}

// leaf is a rule in a tree. Its text is the selector's path, pathEnd and the
// rule, so that sorting the text puts narrow rules before wide ones.
type leaf struct {
	kind *treeKind
	text string
}

const pathEnd = "~" // sorts after every character of a path

// leaf returns the rule that does action for the selector.
func (k *treeKind) leaf(s selector, action ...string) leaf {
	return k.leafRule(s, rule(k.match(s), rule(action...)))
}

// leafRule files a complete rule, which must match nothing outside the selector.
func (k *treeKind) leafRule(s selector, text string) leaf { return leaf{k, s.path() + pathEnd + text} }

// tree turns a set of leaves into chains. A chain's name and rules follow from
// the leaves under its path alone, so history leaves no trace in the shape and
// a change rewrites only chains on its own path.
type tree struct {
	kind    *treeKind
	family  model.Family
	uses    map[string]int      // how many owners want each leaf
	sorted  []string            // the leaves as of the last flush
	touched []string            // leaves that came or went since
	below   map[string][]string // for each chain's path, the paths it jumps to
}

func newTree(kind *treeKind, family model.Family) *tree {
	return &tree{kind: kind, family: family, uses: map[string]int{}, below: map[string][]string{}}
}

func (t *tree) add(text string) {
	if t.uses[text]++; t.uses[text] == 1 {
		t.touched = append(t.touched, text)
	}
}

func (t *tree) remove(text string) {
	if t.uses[text]--; t.uses[text] == 0 {
		delete(t.uses, text)
		t.touched = append(t.touched, text)
	}
}

// flush brings the tree's chains up to date.
func (t *tree) flush(chains *chainSet) {
	changed := t.settle()
	reached := map[string]bool{}
	var orphans []string

	var visit func(path string)
	visit = func(path string) {
		reached[path] = true
		before, exists := t.below[path]
		if exists && len(under(changed, path)) == 0 {
			return
		}
		orphans = append(orphans, before...)
		leaves := under(t.sorted, path)
		rules, below := t.expand(leaves, len(path), sizeClass(len(leaves)))
		chains.set(t.chain(path), rules)
		t.below[path] = below
		for _, child := range below {
			visit(child)
		}
	}
	visit("")

	for len(orphans) > 0 {
		path := orphans[0]
		orphans = orphans[1:]
		if !reached[path] {
			orphans = append(orphans, t.below[path]...)
			delete(t.below, path)
			chains.remove(t.chain(path))
		}
	}
}

// settle updates sorted, and returns in order the leaves that really came or went.
func (t *tree) settle() []string {
	slices.Sort(t.touched)
	changed := slices.DeleteFunc(slices.Compact(t.touched), func(text string) bool {
		_, had := slices.BinarySearch(t.sorted, text)
		return had == (t.uses[text] > 0)
	})
	t.touched = nil

	const sortingIsCheaper = 256
	if len(changed) > sortingIsCheaper {
		t.sorted = slices.Sorted(maps.Keys(t.uses))
		return changed
	}
	for _, text := range changed {
		if at, had := slices.BinarySearch(t.sorted, text); had {
			t.sorted = slices.Delete(t.sorted, at, at+1)
		} else {
			t.sorted = slices.Insert(t.sorted, at, text)
		}
	}
	return changed
}

// expand returns the rules for leaves that share their first depth characters.
// A group gets a chain only if it is of a smaller size class than the chain
// being written. That bounds the depth by log4 of the leaf count, whatever
// addresses users pick: nf_tables refuses jumps nested deeper than 16.
func (t *tree) expand(leaves []string, depth, class int) (rules, below []string) {
	const fewLeaves = 4
	for len(leaves) > 0 {
		step := leaves[0][:depth+1]
		group := under(leaves, step)
		leaves = leaves[len(group):]
		if len(group) <= fewLeaves || strings.HasSuffix(step, pathEnd) {
			for _, text := range group {
				_, leafRule, _ := strings.Cut(text, pathEnd)
				rules = append(rules, leafRule)
			}
			continue
		}
		path, _, _ := strings.Cut(commonPrefix(group[0], group[len(group)-1]), pathEnd)
		if sizeClass(len(group)) < class {
			rules = append(rules, rule(t.kind.match(selectorOf(path, t.family)), "-j", t.chain(path).name))
			below = append(below, strings.Clone(path))
			continue
		}
		innerRules, innerBelow := t.expand(group, len(path), class)
		rules, below = append(rules, innerRules...), append(below, innerBelow...)
	}
	return rules, below
}

// sizeClass grows by one when count grows fourfold.
func sizeClass(count int) int { return (bits.Len(uint(count)) + 1) / 2 }

func (t *tree) chain(path string) chainID {
	if path == "" {
		return chainID{t.kind.table, t.kind.root}
	}
	return chainID{t.kind.table, hashedName(t.kind.tag, path)}
}

// under returns the part of a sorted list that starts with path.
func under(sorted []string, path string) []string {
	start, _ := slices.BinarySearch(sorted, path)
	rest := sorted[start:]
	return rest[:sort.Search(len(rest), func(i int) bool { return !strings.HasPrefix(rest[i], path) })]
}
