package hostcheck

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/dataplane/iptables"
	"github.com/edgelb/edgelb/edge/dataplane/nftables"
	"github.com/edgelb/edgelb/edge/internal/nl"
	"github.com/edgelb/edgelb/edge/model"
)

// A name is that of a chain or a set.
type name struct {
	family      tableFamily
	table, name string
}

func (n name) beside(other string) name { return name{n.family, n.table, other} }

type baseChain struct {
	name
	hook     uint32
	priority int32
	drops    bool
}

type rule struct {
	handle      uint64
	expressions nl.Attributes
}

type element struct {
	key []byte
	// ends is true of the key after an interval's last.
	ends    bool
	verdict verdict
}

// ruleset reads other programs' filter chains and their sets, each when a packet first comes to it.
type ruleset struct {
	bases  []baseChain
	chains map[name][]rule
	// sets has nil for one that is too large or too odd to search.
	sets map[name][]element
	err  error
}

func readRuleset() *ruleset {
	r := &ruleset{chains: map[name][]rule{}, sets: map[name][]element{}}
	r.err = dumpNFT(unix.NFT_MSG_GETCHAIN, name{}, func(family tableFamily, chain nl.Attributes) {
		hook, table := chain.Get(unix.NFTA_CHAIN_HOOK), chain.Text(unix.NFTA_CHAIN_TABLE)
		if hook != nil && chain.Text(unix.NFTA_CHAIN_TYPE) != "nat" && table != nftables.TableName {
			r.bases = append(r.bases, baseChain{name{family, table, chain.Text(unix.NFTA_CHAIN_NAME)},
				hook.Number(unix.NFTA_HOOK_HOOKNUM), int32(hook.Number(unix.NFTA_HOOK_PRIORITY)), chain.Is(unix.NFTA_CHAIN_POLICY, codeDrop)})
		}
	})
	slices.SortStableFunc(r.bases, func(a, b baseChain) int {
		return cmp.Or(cmp.Compare(a.hook, b.hook), cmp.Compare(a.priority, b.priority))
	})
	return r
}

func (r *ruleset) rules(chain name) []rule {
	if _, known := r.chains[chain]; !known && r.err == nil {
		var rules []rule
		r.err = dumpNFT(unix.NFT_MSG_GETRULE, chain, func(_ tableFamily, a nl.Attributes) {
			if a.Text(unix.NFTA_RULE_CHAIN) == chain.name {
				rules = append(rules, rule{a.Get(unix.NFTA_RULE_HANDLE).Uint(), slices.Clone(a.Get(unix.NFTA_RULE_EXPRESSIONS))})
			}
		})
		r.chains[chain] = rules
	}
	return r.chains[chain]
}

func (r *ruleset) elements(set name) (all []element, whole bool) {
	const maxElements, keyEnd = 4096, 10
	if _, known := r.sets[set]; !known && r.err == nil {
		all = []element{}
		r.err = dumpNFT(unix.NFT_MSG_GETSETELEM, set, func(_ tableFamily, list nl.Attributes) {
			for _, a := range list.Get(unix.NFTA_SET_ELEM_LIST_ELEMENTS).All() {
				key := a.Data(unix.NFTA_SET_ELEM_KEY)
				if all == nil || len(all) == maxElements || key == nil || a.Get(keyEnd) != nil {
					all = nil
					return
				}
				all = append(all, element{slices.Clone(key), a.Number(unix.NFTA_SET_ELEM_FLAGS)&unix.NFT_SET_ELEM_INTERVAL_END != 0, verdictIn(a.Get(unix.NFTA_SET_ELEM_DATA))})
			}
		})
		slices.SortFunc(all, func(a, b element) int {
			return cmp.Or(bytes.Compare(a.key, b.key), cmp.Compare(truthOf(b.ends), truthOf(a.ends)))
		})
		r.sets[set] = all
	}
	return r.sets[set], r.sets[set] != nil
}

// A blocker is the rule that drops a packet, or with no handle a base chain's policy.
type blocker struct {
	chain  name
	handle uint64
	// number counts from 1.
	number      int
	reversePath bool
}

// A position is a point on a packet's way, and its mark there.
type position struct {
	base   int
	chain  string
	at     int
	caller *position
	mark   [4]partial
}

// maxSteps bounds the work on one packet, which passes if it takes more.
const maxSteps = 100_000

// block follows a packet down every way that it may take. It returns a blocker only if all of them drop it.
func (r *ruleset) block(p packet, marks model.Marks) (first blocker, blocked bool) {
	bases := slices.DeleteFunc(slices.Clone(r.bases), func(b baseChain) bool { return !b.sees(p) })
	if len(bases) == 0 {
		return first, false
	}
	start := position{chain: bases[0].name.name, mark: [4]partial(word(0, ^marks.Owned(marks.Mask)))}
	ways, seen := []position{start}, map[position]bool{}
	for len(ways) > 0 {
		here := ways[len(ways)-1]
		if ways = ways[:len(ways)-1]; seen[here] {
			continue
		}
		if seen[here] = true; here.base == len(bases) || len(seen) > maxSteps {
			return blocker{}, false
		}
		next, by := r.step(bases, here, p)
		ways, first = append(ways, next...), cmp.Or(first, by)
	}
	return first, r.err == nil
}

// sees leaves out the chains in which network policy decides: iptables' FORWARD, where edgelb accepts, and Calico's.
func (b baseChain) sees(p packet) bool {
	const iptablesPolicy, calicoPolicy = "FORWARD", "calico"
	onItsWay := b.hook == p.hook || b.hook == unix.NF_INET_PRE_ROUTING && p.hook != unix.NF_INET_LOCAL_OUT
	return onItsWay && b.family.sees(p.family) && (b.hook != unix.NF_INET_FORWARD || b.name.name != iptablesPolicy && b.table != calicoPolicy)
}

// step returns where the packet may be after one rule, the likelier last.
func (r *ruleset) step(bases []baseChain, here position, p packet) (next []position, by blocker) {
	const conntrackPriority = -200
	base := bases[here.base]
	chain, onward := base.beside(here.chain), here
	onward.at++
	if base.hook == unix.NF_INET_PRE_ROUTING && p.translated {
		p.to, p.port = unknownAddress, 0
	}
	e := evaluation{
		packet: p, tracked: base.priority > conntrackPriority || base.hook == unix.NF_INET_LOCAL_IN || base.hook == unix.NF_INET_FORWARD,
		elements: func(set string) ([]element, bool) { return r.elements(base.beside(set)) },
		mark:     here.mark, verdict: verdict{code: unix.NFT_RETURN},
	}
	matches, rules := yes, r.rules(chain)
	if here.at < len(rules) {
		matches = e.run(rules[here.at].expressions)
	}
	after := onward
	after.mark = e.mark
	switch code := e.verdict.code; {
	case matches == no, matches == maybe && code == codeDrop:
	case iptables.IsOwnChain(e.verdict.chain):
		next = []position{onward}
	case code == codeDrop:
		by = blocker{chain, rules[here.at].handle, here.at + 1, e.reversePath}
	case code == unix.NFT_JUMP:
		next = []position{{here.base, e.verdict.chain, 0, &onward, e.mark}}
	case code == unix.NFT_GOTO:
		next = []position{{here.base, e.verdict.chain, 0, here.caller, e.mark}}
	case code == unix.NFT_RETURN && here.caller != nil:
		next = []position{{here.base, here.caller.chain, here.caller.at, here.caller.caller, e.mark}}
	case code == unix.NFT_RETURN && base.drops:
		by = blocker{chain: base.name}
	case code == unix.NFT_CONTINUE:
		next = []position{after}
	default:
		next = []position{{base: here.base + 1, chain: bases[(here.base+1)%len(bases)].name.name, mark: e.mark}}
	}
	if matches != yes {
		next = append(next, onward)
	}
	return next, by
}

// hasChains reports whether a packet has met a chain with the prefix in that table.
func (r *ruleset) hasChains(in name, prefix string) bool {
	for chain := range r.chains {
		if chain.beside("") == in.beside("") && strings.HasPrefix(chain.name, prefix) {
			return true
		}
	}
	return false
}
