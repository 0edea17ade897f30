package nftables

import (
	"cmp"
	"slices"

	"go4.org/netipx"
	"golang.org/x/sys/unix"
	"sigs.k8s.io/knftables"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// ruleset is edgelb's three tables.
type ruleset struct {
	settings   settings
	egressHook bool
	gaps       model.KernelGaps
	byFamily   map[model.Family]*table
	egress     *table
	all        []*table
	ranges     map[addressProtocol]*portRanges
	denied     map[plan.DenyList]*netipx.IPSet
}

var tableFamilies = map[model.Family]knftables.Family{model.IPv4: knftables.IPv4Family, model.IPv6: knftables.IPv6Family}

func newRuleset(rules *plan.Rules, gaps model.KernelGaps) *ruleset {
	host := &rules.Host
	r := &ruleset{settings: settings{host.Marks, host.HashSeed}, egressHook: host.EgressHook, gaps: gaps, byFamily: map[model.Family]*table{}, ranges: map[addressProtocol]*portRanges{}}
	for _, family := range []model.Family{model.IPv4, model.IPv6} {
		t := newTable(tableFamilies[family], unix.NFPROTO_IPV4, dialects[family].baseFragment)
		if family == model.IPv6 {
			t.protocol = unix.NFPROTO_IPV6
		}
		if !slices.Contains(host.Families, family) {
			t.makeBase = func(*plan.Host, *table) fragment { return fragment{} } // so that an old table goes
		}
		r.byFamily[family], r.all = t, append(r.all, t)
	}
	r.egress = newTable(knftables.NetDevFamily, unix.NFPROTO_NETDEV, egressBaseFragment)
	r.all = append(r.all, r.egress)
	changes := make([]plan.FrontendChange, 0, len(rules.Frontends))
	for _, frontend := range rules.Frontends {
		changes = append(changes, plan.FrontendChange{New: frontend})
	}
	r.change(changes, r.fragmentOf)
	r.holdDenied(host.Denied)
	r.refreshBase(host)
	return r
}

func (r *ruleset) fragmentOf(frontend *plan.Frontend) fragment {
	return dialects[model.FamilyOf(frontend.Address)].frontendFragment(r.settings, frontend)
}

func (r *ruleset) change(changes []plan.FrontendChange, fragmentOf func(*plan.Frontend) fragment) {
	touched := map[addressProtocol]struct{}{}
	hold := func(frontend *plan.Frontend, by int) {
		switch {
		case frontend == nil:
		case frontend.EndPort == 0:
			r.hold(frontend, fragmentOf(frontend), by)
		default:
			r.byFamily[model.FamilyOf(frontend.Address)].hold(fragmentOf(frontend).bulk(), by)
			touched[r.noteRange(frontend, by)] = struct{}{}
		}
	}
	for _, change := range changes {
		hold(change.Old, -1)
	}
	for _, change := range changes {
		hold(change.New, 1)
	}
	for key := range touched {
		r.holdRanges(key, fragmentOf)
	}
}

func (r *ruleset) hold(frontend *plan.Frontend, f fragment, by int) {
	family := model.FamilyOf(frontend.Address)
	r.byFamily[family].hold(f, by)
	if r.egressHook {
		_, unpinned := r.gaps.Of(family, model.FeaturePins)
		r.egress.hold(dialects[family].egressFragment(r.settings, frontend, !unpinned), by)
	}
}

func (r *ruleset) refreshBase(host *plan.Host) {
	for _, t := range r.all {
		t.refreshBase(host)
	}
}

// Render returns the nft script that gives an empty kernel these rules.
func Render(rules *plan.Rules) string { return newRuleset(rules, model.KernelGaps{}).whole().String() }

func (r *ruleset) whole() *knftables.Transaction {
	tx := knftables.NewFake("", "").NewTransaction()
	for _, t := range r.all {
		t.grow(tx)
		_, elements := t.elementChanges()
		slices.SortFunc(elements, func(a, b element) int {
			return cmp.Or(cmp.Compare(a.set.name, b.set.name), cmp.Compare(a.key, b.key))
		})
		for _, e := range elements {
			tx.Add(t.elementObject(e))
		}
	}
	return tx
}

func (t *table) elementObject(e element) *knftables.Element {
	object := &knftables.Element{Family: t.family, Table: t.name, Set: e.set.name, Key: texts(e.set.key, e.key)}
	if e.set.interval {
		for i, last := range texts(e.set.key, e.key[len(e.key)/2:]) {
			if last != object.Key[i] {
				object.Key[i] += "-" + last
			}
		}
	}
	if e.set.value != nil {
		object.Set, object.Map, object.Value = "", e.set.name, texts(e.set.value, e.value)
	}
	return object
}
