package nftables

import (
	"fmt"
	"hash/fnv"
	"strings"

	"sigs.k8s.io/knftables"
)

// fragment is a part of a table. Fragments may share chains, sets and
// elements; each lives while any fragment has it.
type fragment struct {
	chains []chain
	// sets must exist even when empty. An element brings its own set along.
	sets     []*setSpec
	elements []element
}

type chain struct {
	name  string
	hook  *hook
	rules []string
}

type hook struct {
	kind     knftables.BaseChainType
	point    knftables.BaseChainHook
	priority int
	device   string
}

// setSpec describes a set or a map.
type setSpec struct {
	name       string
	key, value []field
	// typeOf, if set, declares the type by expressions: nft has no name for a hash.
	typeOf   string
	interval bool
	// counted gives each element a counter.
	counted bool
	// dynamic sets are filled by packets, and their elements are left alone.
	dynamic, timeout bool
	size             uint64
	// optional sets have rules in the base chains only while they exist, so
	// that a feature costs nothing until a service uses it.
	optional bool
	// bulk sets grow with endpoints or source ranges. Their elements do no harm
	// before and after their frontend, so they may be written in slices.
	bulk bool
	// virtual sets are never written. Their keys are rules for a base chain.
	virtual bool
}

// element is in the kernel's binary form. The key of an interval is its first
// and then its last value; a verdict is its nft text.
type element struct {
	set        *setSpec
	key, value string
}

func (f *fragment) add(set *setSpec, key, value string) {
	f.elements = append(f.elements, element{set, key, value})
}

func (f fragment) bulk() fragment { return fragment{elements: f.elementsWith(true)} }

func (f fragment) withoutBulk() fragment { return fragment{f.chains, f.sets, f.elementsWith(false)} }

func (f fragment) elementsWith(bulk bool) (elements []element) {
	for _, e := range f.elements {
		if e.set.bulk == bulk {
			elements = append(elements, e)
		}
	}
	return elements
}

// addChain adds a chain named after its rules, so that a changed chain is
// written beside the old one and swapped in with the elements.
func (f *fragment) addChain(prefix string, rules ...string) string {
	name := prefix + "_" + digest(rules...)
	f.chains = append(f.chains, chain{name: name, rules: rules})
	return name
}

// digest also keeps users' text out of rules: objects are named by it.
func digest(parts ...string) string { return fmt.Sprintf("%016x", hashOf(parts...)) }

func hashOf(parts ...string) uint64 {
	hash := fnv.New64a()
	var buffer []byte
	for _, part := range parts {
		buffer = append(append(buffer[:0], part...), 0)
		_, _ = hash.Write(buffer)
	}
	return hash.Sum64()
}

// ruleTag is a rule's comment, by which a restarted agent knows it.
func ruleTag(rule string) string { return digest(rule)[8:] }

// fingerprint stands for a chain's content, in the kernel or in the plan.
func fingerprint(base bool, tags []string) string {
	return digest(fmt.Sprint(base), strings.Join(tags, " "))
}

func (c chain) fingerprint() string {
	tags := make([]string, len(c.rules))
	for i, rule := range c.rules {
		tags[i] = ruleTag(rule)
	}
	return fingerprint(c.hook != nil, tags)
}

// rules collects a chain's rules.
type rules []string

func (r *rules) add(format string, args ...any) { *r = append(*r, fmt.Sprintf(format, args...)) }
