package nftables

import (
	"fmt"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

func (d *dialect) addPick(f *fragment, s settings, v view, frontend *plan.Frontend, pick *plan.EndpointSet) {
	for _, target := range pick.Endpoints {
		if target.Local {
			f.add(d.hairpins, hairpinKey(target.Addr()), "")
		}
		if frontend.Protocol == model.TCP && target.Port() != 0 {
			f.add(d.endpoints, string(newTuple().destination(target.Addr(), model.TCP, target.Port())), "")
		}
	}
	var name string
	if frontend.Affinity != 0 || frontend.EndPort != 0 {
		name = d.addOwnPick(f, s, frontend, pick)
	} else {
		name = d.addSharedPick(f, s, v, frontend, pick)
	}
	f.addPorts(v.frontends, frontend, "goto "+name)
}

// addSharedPick uses the chain of all services with this many slots; the service itself is only elements.
func (d *dialect) addSharedPick(f *fragment, s settings, v view, frontend *plan.Frontend, pick *plan.EndpointSet) string {
	endpoints := v.endpoints[frontend.Protocol]
	var slots uint32
	for _, target := range pick.Endpoints {
		value := string(newTuple().address(target.Addr()).port(target.Port()))
		for range target.Weight {
			f.add(endpoints, string(newTuple().address(frontend.Address).port(frontend.Port).number(slots)), value)
			slots++
		}
	}
	name := fmt.Sprintf("%s_%s_%s_%d", v.name, pick.Source, frontend.Protocol, slots)
	f.chains = append(f.chains, chain{name: name, rules: []string{
		sourceRule(s.marks, pick.Source),
		fmt.Sprintf("dnat %[1]s to %[1]s daddr . %[2]s dport . %[3]s map @%[4]s", d.ip, frontend.Protocol, d.slot(s, frontend, pick, int(slots)), endpoints.name),
	}})
	return name
}

func (d *dialect) addOwnPick(f *fragment, s settings, frontend *plan.Frontend, pick *plan.EndpointSet) string {
	r := rules{sourceRule(s.marks, pick.Source)}
	if frontend.Affinity != 0 {
		r = append(r, d.affinityRules(f, s, frontend, pick)...)
	}
	// With affinity, this serves the sources that find an endpoint's set full.
	var slots []string
	first, to := 0, "dnat to"
	for _, target := range pick.Endpoints {
		value := target.Addr().String()
		if target.Port() != 0 {
			value, to = fmt.Sprintf("%s . %d", value, target.Port()), "dnat "+d.ip+" to"
		}
		slots = append(slots, span(first, first+int(target.Weight)-1)+" : "+value)
		first += int(target.Weight)
	}
	r.add("meta l4proto %s %s %s map %s", frontend.Protocol, to, d.slot(s, frontend, pick, first), braces(slots))
	return f.addChain("pick", r...)
}

// affinityRules keep a set of sources for each endpoint, which goes with the endpoint.
func (d *dialect) affinityRules(f *fragment, s settings, frontend *plan.Frontend, pick *plan.EndpointSet) rules {
	var known, fresh rules
	total, below := totalWeight(pick), 0
	for _, target := range pick.Endpoints {
		set := &setSpec{name: "affinity_" + digest(frontend.AffinityGroup, target.String()), key: []field{d.address}, dynamic: true, timeout: true}
		f.sets = append(f.sets, set)
		to := target.String()
		if target.Port() == 0 {
			to = target.Addr().String()
		}
		take := fmt.Sprintf("update @%s { %s saddr timeout %ds } meta l4proto %s dnat to %s",
			set.name, d.ip, int(frontend.Affinity.Seconds()), frontend.Protocol, to)
		known.add("%s saddr @%s %s", d.ip, set.name, take)
		if pick.Source == plan.SourceSteer {
			fresh.add("%s%s", slotBelow(d.slot(s, frontend, pick, total), below+int(target.Weight), total), take)
		} else {
			fresh.add("%s%s", slotBelow(d.slot(s, frontend, pick, total-below), int(target.Weight), total-below), take)
		}
		below += int(target.Weight)
	}
	return append(known, fresh...)
}

// slot returns an expression for a number below count. Edges hash, so that all choose alike.
func (d *dialect) slot(s settings, frontend *plan.Frontend, pick *plan.EndpointSet, count int) string {
	switch {
	case pick.Source != plan.SourceSteer:
		return fmt.Sprintf("numgen random mod %d", count)
	case frontend.Affinity != 0:
		return fmt.Sprintf("jhash %s saddr mod %d seed %#x", d.ip, count, s.seed)
	}
	return fmt.Sprintf("jhash %s saddr . %s sport mod %d seed %#x", d.ip, frontend.Protocol, count, s.seed)
}

// slotBelow matches the slots below limit. nft refuses a test that all of them pass.
func slotBelow(slot string, limit, count int) string {
	if limit == count {
		return ""
	}
	return fmt.Sprintf("%s < %d ", slot, limit)
}

func sourceRule(marks model.Marks, source plan.SourcePolicy) string {
	switch source {
	case plan.SourceMasquerade:
		return fmt.Sprintf("ct mark set ct mark | %#x", marks.Owned(marks.Masquerade))
	case plan.SourceKeep:
		return fmt.Sprintf("ct mark set ct mark | %#x", marks.Owned(marks.Keep()))
	case plan.SourceSteer:
		return fmt.Sprintf("ct mark set ct mark | %#[1]x meta mark set meta mark | %#[1]x", marks.Owned(marks.Steer()))
	case plan.SourceCluster:
	}
	return "jump " + chainForeign
}

func totalWeight(pick *plan.EndpointSet) int {
	total := 0
	for _, target := range pick.Endpoints {
		total += int(target.Weight)
	}
	return total
}
