package nftables

import (
	"go4.org/netipx"
	"sigs.k8s.io/knftables"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// A denied packet is dropped before conntrack sees it, and a reply once it has the service's address again.
const (
	priorityDenial      = priorityRaw - 10
	priorityReplyDenial = priorityLeaving + 10
)

// deniedSources is changed in place, so an edit of a list is one batch of elements.
func (d *dialect) deniedSources(list plan.DenyList) *setSpec {
	return &setSpec{name: "denied_" + digest(string(list)), key: []field{d.address}, interval: true}
}

func (d *dialect) addDenials(f *fragment, frontend *plan.Frontend) {
	if len(frontend.Denied) == 0 {
		return
	}
	count := f.counter(d, d.deniedDrops, frontend)
	var requests, replies rules
	for _, list := range frontend.Denied {
		sources := d.deniedSources(list)
		f.sets = append(f.sets, sources)
		requests.add("%s saddr @%s %s drop", d.ip, sources.name, count)
		replies.add("%s daddr @%s drop", d.ip, sources.name)
	}
	f.addPorts(d.denying, frontend, "goto "+f.addChain("deny", requests...))
	f.addPorts(d.denyingReplies, frontend, "goto "+f.addChain("deny", replies...))
}

func (b *base) addDenialHooks() {
	var requests, replies rules
	b.lookUp(&requests, b.denying, b.destination+" vmap @%s")
	b.lookUp(&replies, b.denyingReplies, b.source+" vmap @%s")
	b.hook("deny_prerouting", knftables.FilterType, knftables.PreroutingHook, priorityDenial, requests)
	b.hook("deny_output", knftables.FilterType, knftables.OutputHook, priorityDenial, requests)
	b.hook("deny_postrouting", knftables.FilterType, knftables.PostroutingHook, priorityReplyDenial, replies)
}

// holdDenied replaces the elements of the lists that have changed.
func (r *ruleset) holdDenied(lists map[plan.DenyList]*netipx.IPSet) {
	hold := func(some, others map[plan.DenyList]*netipx.IPSet, by int) {
		for list, sources := range some {
			if others[list] != sources {
				for family, t := range r.byFamily {
					t.hold(dialects[family].deniedFragment(list, sources), by)
				}
			}
		}
	}
	hold(r.denied, lists, -1)
	hold(lists, r.denied, 1)
	r.denied = lists
}

func (d *dialect) deniedFragment(list plan.DenyList, sources *netipx.IPSet) (f fragment) {
	set := d.deniedSources(list)
	for _, run := range sources.Ranges() {
		if model.FamilyOf(run.From()) == d.family {
			f.add(set, string(newTuple().address(run.From()).address(run.To())), "")
		}
	}
	return f
}
