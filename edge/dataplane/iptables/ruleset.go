package iptables

import (
	"slices"
	"strings"

	"go4.org/netipx"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// chainSet holds chains and remembers which have changed. A chain's body is
// its rules, each ended by a newline.
type chainSet struct {
	bodies map[chainID]string
	before map[chainID]*string // nil: the chain did not exist
	// rewritten is about how many rules those changes write or delete.
	rewritten int
}

func (c *chainSet) set(id chainID, rules []string) {
	text := body(rules)
	if old, exists := c.bodies[id]; !exists || old != text {
		c.remember(id)
		c.bodies[id], c.rewritten = text, c.rewritten+len(rules)
	}
}

func (c *chainSet) remove(id chainID) {
	c.remember(id)
	c.rewritten += strings.Count(c.bodies[id], "\n")
	delete(c.bodies, id)
}

func (c *chainSet) remember(id chainID) {
	if _, known := c.before[id]; known || c.before == nil {
		return
	}
	c.before[id] = nil
	if old, exists := c.bodies[id]; exists {
		c.before[id] = &old
	}
}

// takeChanges returns the edit that makes the changes since the last call.
func (c *chainSet) takeChanges() edit {
	changes := edit{}
	for id, old := range c.before {
		switch now, exists := c.bodies[id]; {
		case exists && (old == nil || *old != now):
			changes.write(id, now)
		case !exists && old != nil:
			changes.delete(id)
		}
	}
	c.before, c.rewritten = map[chainID]*string{}, 0
	return changes
}

func body(rules []string) string {
	if len(rules) == 0 {
		return ""
	}
	return strings.Join(rules, "\n") + "\n"
}

// share is what the host or one frontend adds to a ruleset.
type share struct {
	chains map[chainID][]string
	leaves []leaf
	// bulk are the leaves that grow with the endpoints, and parts the chains that do. They do
	// no harm before and after their frontend, so they may be written in slices.
	bulk  []leaf
	parts []chainID
	// lists are those that its chains jump to.
	lists []plan.DenyList
}

func newShare() *share { return &share{chains: map[chainID][]string{}} }

// chain appends to a chain, which exists from then on, and returns a jump to it.
func (s *share) chain(t table, name string, rules ...string) (jump string) {
	id := chainID{t, name}
	s.chains[id] = append(s.chains[id], rules...)
	return "-j " + name
}

// sharedChain makes a chain that is named after its rules, and returns a jump to it.
func (s *share) sharedChain(t table, tag string, rules []string) (jump string) {
	name := hashedName(tag, body(rules))
	s.chains[chainID{t, name}] = rules
	return "-j " + name
}

// inParts returns a long list of rules as jumps to chains that have a slice each. No rule may be a RETURN.
func (s *share) inParts(t table, rules []string) (jumps []string) {
	if len(rules) <= sliceRules {
		return rules
	}
	for part := range slices.Chunk(rules, sliceRules) {
		id := chainID{t, hashedName("PART", body(part))}
		s.chains[id], s.parts, jumps = part, append(s.parts, id), append(jumps, "-j "+id.name)
	}
	return jumps
}

func (s *share) bulkLeaf(leaves ...leaf) { s.bulk = append(s.bulk, leaves...) }

func (s *share) leaf(leaves ...leaf) { s.leaves = append(s.leaves, leaves...) }

// scope is all of the host that a frontend's rules depend on.
type scope struct {
	family   model.Family
	mss      int
	hashSeed uint32
	marks    model.Marks
}

func scopeOf(host *plan.Host, family model.Family) scope {
	return scope{family, mssOf(host, family), host.HashSeed, host.Marks}
}

// ruleset is the chains that one family should have.
type ruleset struct {
	scope  scope
	chains chainSet
	// sharers counts a chain's owners beyond the first. Shared chains are named for their content.
	sharers map[chainID]int
	trees   map[*treeKind]*tree
	host    *share
	// denied is the host's. listsStale is set when it, or the users of a list, change.
	denied     map[plan.DenyList]*netipx.IPSet
	lists      map[plan.DenyList]*heldList
	listsStale bool
}

func newRuleset(rules *plan.Rules, family model.Family) *ruleset {
	r := &ruleset{
		scope:   scopeOf(&rules.Host, family),
		chains:  chainSet{bodies: map[chainID]string{}},
		sharers: map[chainID]int{},
		trees:   map[*treeKind]*tree{},
		host:    hostShare(&rules.Host, family),
		denied:  rules.Host.Denied,
		lists:   map[plan.DenyList]*heldList{},
	}
	for _, kind := range treeKinds {
		r.trees[kind] = newTree(kind, family)
	}
	r.add(r.host)
	for _, frontend := range rules.Frontends {
		r.add(r.shareOf(frontend))
	}
	r.flush()
	return r
}

// apply makes a change and returns the edit that does the same to the kernel. A change of scope makes a new ruleset.
func (r *ruleset) apply(rules *plan.Rules, change plan.RulesChange) (*ruleset, edit) {
	if change.Host && r.scope != scopeOf(&rules.Host, r.scope.family) {
		next := newRuleset(rules, r.scope.family)
		return next, chainEdit(r.chains.bodies, next.chains.bodies)
	}
	if change.Host {
		r.remove(r.host)
		r.host = hostShare(&rules.Host, r.scope.family)
		r.add(r.host)
		r.denied, r.listsStale = rules.Host.Denied, true
	}
	for _, frontend := range change.Frontends {
		r.remove(r.shareOf(frontend.Old))
		r.add(r.shareOf(frontend.New))
	}
	return r, r.flush()
}

// shareOf is empty for no frontend, and for one of the other family.
func (r *ruleset) shareOf(frontend *plan.Frontend) *share {
	if frontend == nil || model.FamilyOf(frontend.Address) != r.scope.family {
		return &share{}
	}
	return frontendShare(frontend, r.scope)
}

func (r *ruleset) add(s *share) {
	r.useLists(s.lists, 1)
	for id, rules := range s.chains {
		if _, exists := r.chains.bodies[id]; exists {
			r.sharers[id]++
		}
		r.chains.set(id, rules)
	}
	for _, leaf := range slices.Concat(s.leaves, s.bulk) {
		r.trees[leaf.kind].add(leaf.text)
	}
}

func (r *ruleset) remove(s *share) {
	r.useLists(s.lists, -1)
	for id := range s.chains {
		if r.sharers[id]--; r.sharers[id] < 0 {
			r.chains.remove(id)
		}
		if r.sharers[id] <= 0 {
			delete(r.sharers, id)
		}
	}
	for _, leaf := range slices.Concat(s.leaves, s.bulk) {
		r.trees[leaf.kind].remove(leaf.text)
	}
}

func (r *ruleset) settle() {
	r.settleLists()
	for _, tree := range r.trees {
		tree.flush(&r.chains)
	}
}

func (r *ruleset) flush() edit {
	r.settle()
	return r.chains.takeChanges()
}

// Render returns the rules as input for iptables-restore and ip6tables-restore.
// It leaves out ForwardAccept's, which depend on the node's other rules.
func Render(rules *plan.Rules) string {
	var text strings.Builder
	for _, family := range rules.Host.Families {
		all := snapshot{}.repair(newRuleset(rules, family).chains.bodies, hooks)
		text.WriteString("# " + programName(family) + "-restore --noflush\n" + all.script())
	}
	return text.String()
}
