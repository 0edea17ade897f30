package plan

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/edgelb/edgelb/edge/model"
)

// rank settles who gets a destination that several objects ask for. Addresses
// that were allocated come before those that any user can write into a Service.
type rank uint8

const (
	rankClusterIP rank = iota
	rankEdge
	rankNodePort
	rankLoadBalancer
	rankExternalIP
)

type claim struct {
	*Frontend
	created int64
	rank    rank
	// withheld holds the destination, with no rules.
	withheld bool
}

func (c claim) compare(other claim) int {
	return cmp.Or(cmp.Compare(c.rank, other.rank), cmp.Compare(c.created, other.created), c.Owner.Compare(other.Owner))
}

// claimTable gives each destination to its best claim.
type claimTable struct {
	byKey map[FrontendKey][]claim
	// ranges counts the claims on port ranges of each address.
	ranges    map[netip.Addr]int
	conflicts map[FrontendKey][]conflict
	touched   map[FrontendKey]struct{}
	// touchedRanges are the touched addresses that have or had a port range, whose ports are settled together.
	touchedRanges map[netip.Addr]bool
}

type conflict struct{ loser, holder model.Owner }

func newClaimTable() claimTable {
	return claimTable{
		byKey:         map[FrontendKey][]claim{},
		ranges:        map[netip.Addr]int{},
		conflicts:     map[FrontendKey][]conflict{},
		touched:       map[FrontendKey]struct{}{},
		touchedRanges: map[netip.Addr]bool{},
	}
}

func (t *claimTable) replace(old, next []claim) {
	for _, added := range next {
		t.byKey[added.FrontendKey] = append(t.byKey[added.FrontendKey], added)
		t.touch(added, +1)
	}
	for _, gone := range old {
		storeList(t.byKey, gone.FrontendKey, slices.DeleteFunc(t.byKey[gone.FrontendKey], func(c claim) bool { return c.Frontend == gone.Frontend }))
		t.touch(gone, -1)
	}
}

func (t *claimTable) touch(c claim, count int) {
	t.touched[c.FrontendKey] = struct{}{}
	if c.EndPort != 0 {
		if t.ranges[c.Address] += count; t.ranges[c.Address] == 0 {
			delete(t.ranges, c.Address)
		}
	}
	if c.EndPort != 0 || t.ranges[c.Address] > 0 {
		t.touchedRanges[c.Address] = true
	}
}

func (t *claimTable) settle(frontends map[FrontendKey]*Frontend, change *Change) {
	if len(t.touchedRanges) > 0 {
		for key := range t.byKey {
			if t.touchedRanges[key.Address] {
				t.touched[key] = struct{}{}
			}
		}
	}
	together := map[netip.Addr][]FrontendKey{}
	for key := range t.touched {
		if t.touchedRanges[key.Address] {
			together[key.Address] = append(together[key.Address], key)
		} else {
			t.award(frontends, change, key)
		}
	}
	for _, keys := range together {
		t.award(frontends, change, keys...)
	}
	t.touched, t.touchedRanges = map[FrontendKey]struct{}{}, map[netip.Addr]bool{}
}

// award goes through the claims on some ports of one address, best first. A claim gets all its ports or none.
func (t *claimTable) award(frontends map[FrontendKey]*Frontend, change *Change, keys ...FrontendKey) {
	var claims, won, wonRanges []claim
	for _, key := range keys {
		claims = append(claims, t.byKey[key]...)
	}
	slices.SortStableFunc(claims, func(a, b claim) int { return cmp.Or(a.compare(b), a.Compare(b.FrontendKey)) })
	winners, conflicts := map[FrontendKey]claim{}, map[FrontendKey][]conflict{}
	for _, c := range claims {
		rivals := wonRanges
		if c.EndPort != 0 {
			rivals = won
		}
		holder, taken := winners[c.FrontendKey]
		if at := slices.IndexFunc(rivals, c.overlaps); at >= 0 {
			holder, taken = rivals[at], true
		}
		switch {
		case !taken:
			winners[c.FrontendKey], won = c, append(won, c)
			if c.EndPort != 0 {
				wonRanges = append(wonRanges, c)
			}
		case holder.Owner != c.Owner:
			conflicts[c.FrontendKey] = append(conflicts[c.FrontendKey], conflict{c.Owner, holder.Owner})
		}
	}
	for _, key := range keys {
		old, next := frontends[key], winners[key].Frontend
		if next == nil || winners[key].withheld {
			next = nil
			delete(frontends, key)
		} else {
			frontends[key] = next
		}
		if !old.equal(next) {
			change.Rules.Frontends = append(change.Rules.Frontends, FrontendChange{old, next})
		}
		if !slices.Equal(t.conflicts[key], conflicts[key]) {
			storeList(t.conflicts, key, conflicts[key])
			change.Problems = true
		}
	}
}

func (c claim) overlaps(other claim) bool {
	return c.Protocol == other.Protocol && c.Port <= other.LastPort() && other.Port <= c.LastPort()
}

// problems names the first destination that each loser lost.
func (t *claimTable) problems() []model.Problem {
	type loss struct {
		key    FrontendKey
		holder model.Owner
	}
	first := map[model.Owner]loss{}
	for key, conflicts := range t.conflicts {
		for _, c := range conflicts {
			if known, found := first[c.loser]; !found || key.Compare(known.key) < 0 {
				first[c.loser] = loss{key, c.holder}
			}
		}
	}
	var problems []model.Problem
	for loser, lost := range first {
		const fix = "use another address or port"
		message := fmt.Sprintf("%s is taken by %s; %s", lost.key, lost.holder, fix)
		problems = append(problems, model.Problem{Owner: loser, Reason: model.ReasonConflict, Message: message, Fix: fix, Blocking: true})
	}
	return problems
}
