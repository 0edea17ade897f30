package plan

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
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
	// byKey holds the claims, best first.
	byKey map[FrontendKey][]claim
	// ranged holds the keys of the port ranges on each address.
	ranged    map[netip.Addr]map[FrontendKey]struct{}
	contested map[FrontendKey]struct{}
	touched   map[FrontendKey]struct{}
}

func newClaimTable() claimTable {
	return claimTable{
		byKey:     map[FrontendKey][]claim{},
		ranged:    map[netip.Addr]map[FrontendKey]struct{}{},
		contested: map[FrontendKey]struct{}{},
		touched:   map[FrontendKey]struct{}{},
	}
}

func (t *claimTable) replace(old, next []claim) {
	for _, gone := range old {
		storeList(t.byKey, gone.FrontendKey, slices.DeleteFunc(t.byKey[gone.FrontendKey], func(c claim) bool { return c.Frontend == gone.Frontend }))
		t.touch(gone.FrontendKey)
	}
	for _, added := range next {
		key := added.FrontendKey
		t.byKey[key] = append(t.byKey[key], added)
		slices.SortStableFunc(t.byKey[key], claim.compare)
		if added.EndPort != 0 {
			if t.ranged[key.Address] == nil {
				t.ranged[key.Address] = map[FrontendKey]struct{}{}
			}
			t.ranged[key.Address][key] = struct{}{}
		}
		t.touch(key)
	}
}

func (t *claimTable) touch(key FrontendKey) {
	t.touched[key] = struct{}{}
	maps.Copy(t.touched, t.ranged[key.Address])
}

// winner returns the frontend for a key. The kernel refuses ranges that
// overlap, so a range yields to a better claim on any of its ports.
func (t *claimTable) winner(key FrontendKey) *Frontend {
	claims := t.byKey[key]
	if len(claims) == 0 {
		return nil
	}
	best := claims[0]
	if best.EndPort == 0 {
		return best.Frontend
	}
	for otherKey := range t.ranged[key.Address] {
		others := t.byKey[otherKey]
		if otherKey == key || len(others) == 0 {
			continue
		}
		other := others[0]
		overlaps := other.EndPort != 0 && other.Protocol == key.Protocol && other.Port <= best.EndPort && best.Port <= other.EndPort
		if overlaps && cmp.Or(other.compare(best), otherKey.Compare(key)) < 0 {
			return nil
		}
	}
	return best.Frontend
}

func (t *claimTable) settle(frontends map[FrontendKey]*Frontend, change *Change) {
	for key := range t.touched {
		winner := t.winner(key)
		old, next := frontends[key], winner
		if winner != nil && t.byKey[key][0].withheld {
			next = nil
		}
		frontends[key] = next
		if next == nil {
			delete(frontends, key)
		}
		if !reflect.DeepEqual(old, next) {
			change.Rules.Frontends = append(change.Rules.Frontends, FrontendChange{old, next})
		}

		_, was := t.contested[key]
		delete(t.contested, key)
		if slices.ContainsFunc(t.byKey[key], func(c claim) bool { return winner == nil || c.Owner != winner.Owner }) {
			t.contested[key], was = struct{}{}, true
		}
		change.Problems = change.Problems || was

		if len(t.byKey[key]) == 0 {
			if delete(t.ranged[key.Address], key); len(t.ranged[key.Address]) == 0 {
				delete(t.ranged, key.Address)
			}
		}
	}
	t.touched = map[FrontendKey]struct{}{}
}

func (t *claimTable) conflicts() []model.Problem {
	var problems []model.Problem
	for key := range t.contested {
		holder := "another port range"
		winner := t.winner(key)
		if winner != nil {
			holder = winner.Owner.String()
		}
		for _, loser := range t.byKey[key] {
			if winner == nil || loser.Owner != winner.Owner {
				const fix = "use another address or port"
				message := fmt.Sprintf("%s is taken by %s; %s", key, holder, fix)
				problems = append(problems, model.Problem{Owner: loser.Owner, Reason: model.ReasonConflict, Message: message, Fix: fix, Blocking: true})
			}
		}
	}
	return problems
}
