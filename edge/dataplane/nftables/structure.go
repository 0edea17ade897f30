package nftables

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	"sigs.k8s.io/knftables"
)

// TableName names edgelb's table in the ip, ip6 and netdev families.
const TableName = "edgelb"

func (t *table) object() *knftables.Table { return &knftables.Table{Family: t.family, Name: t.name} }

func (t *table) wanted() bool { return len(t.base.chains) > 0 }

// grow adds to tx the sets and chains that are missing or differ. Since nft
// reads nothing, the table and the sets that new rules name are declared again.
func (t *table) grow(tx *knftables.Transaction) {
	if !t.wanted() {
		return
	}
	sets := map[string]bool{}
	declare := func(name string) {
		if set := t.sets[name]; set != nil && !set.virtual {
			sets[name] = true
		}
	}
	for name := range t.dirtySets {
		if !t.kernel.sets[name] {
			declare(name)
		}
	}
	var changed []chain
	for _, name := range slices.Sorted(maps.Keys(t.dirtyChains)) {
		if held := t.chains[name]; held != nil && held.holders > 0 && t.kernel.chains[name] != held.fingerprint() {
			changed = append(changed, held.chain)
			for _, reference := range setReference.FindAllString(strings.Join(held.rules, " "), -1) {
				declare(reference[1:])
			}
		}
	}
	if t.kernel.exists && !t.kernel.dormant && len(sets) == 0 && len(changed) == 0 {
		return
	}

	tx.Add(t.object())
	t.kernel.exists, t.kernel.dormant = true, false
	for _, name := range slices.Sorted(maps.Keys(sets)) {
		tx.Add(t.setObject(t.sets[name].setSpec))
		t.kernel.sets[name] = true
	}
	for _, c := range changed {
		tx.Add(t.chainObject(c))
		if _, exists := t.kernel.chains[c.name]; exists {
			tx.Flush(t.chainObject(chain{name: c.name}))
		}
		t.kernel.chains[c.name] = c.fingerprint()
	}
	for _, c := range changed {
		for _, rule := range c.rules {
			tx.Add(&knftables.Rule{Family: t.family, Table: t.name, Chain: c.name, Rule: rule, Comment: new(ruleTag(rule))})
		}
	}
}

var setReference = regexp.MustCompile(`@\w+`)

// shrink adds to b the removal of what nothing holds, and ends the write.
func (t *table) shrink(b *batch) {
	var chains []string
	for name := range t.dirtyChains {
		if held := t.chains[name]; held == nil || held.holders == 0 {
			delete(t.chains, name)
			if _, exists := t.kernel.chains[name]; exists {
				chains = append(chains, name)
			}
		}
	}
	sets := t.dirtySets
	t.dirtyChains, t.dirtySets = map[string]struct{}{}, map[string]struct{}{}
	if !t.wanted() {
		if t.kernel.exists {
			b.deleteTable(t.protocol, t.name)
		}
		t.kernel = newInventory()
		return
	}
	// Rules hold sets, and verdict maps hold chains.
	for _, name := range chains {
		b.remove(unix.NFT_MSG_DELRULE, t.protocol, unix.NFTA_RULE_CHAIN, name)
	}
	for name := range sets {
		if t.sets[name] == nil && t.kernel.sets[name] {
			b.remove(unix.NFT_MSG_DELSET, t.protocol, unix.NFTA_SET_NAME, name)
			delete(t.kernel.sets, name)
		}
	}
	for _, name := range chains {
		b.remove(unix.NFT_MSG_DELCHAIN, t.protocol, unix.NFTA_CHAIN_NAME, name)
		delete(t.kernel.chains, name)
	}
}

func (t *table) chainObject(c chain) *knftables.Chain {
	object := &knftables.Chain{Family: t.family, Table: t.name, Name: c.name}
	if h := c.hook; h != nil {
		object.Type, object.Hook, object.Policy = &h.kind, &h.point, new(knftables.AcceptPolicy)
		object.Priority = new(knftables.BaseChainPriority(strconv.Itoa(h.priority)))
		if h.device != "" {
			object.Device = &h.device
		}
	}
	return object
}

func (t *table) setObject(spec *setSpec) knftables.Object {
	var flags []knftables.SetFlag
	if spec.interval {
		flags = append(flags, knftables.IntervalFlag)
	}
	if spec.dynamic {
		flags = append(flags, knftables.DynamicFlag)
	}
	if spec.timeout {
		flags = append(flags, knftables.TimeoutFlag)
	}
	var size *uint64
	if spec.size != 0 {
		size = &spec.size
	}
	if spec.value == nil {
		object := &knftables.Set{Family: t.family, Table: t.name, Name: spec.name, Type: typeNames(spec.key), Flags: flags, Size: size}
		if spec.counted {
			object.Type += " ; counter" // knftables has no field for it
		}
		return object
	}
	object := &knftables.Map{Family: t.family, Table: t.name, Name: spec.name, TypeOf: spec.typeOf, Flags: flags, Size: size}
	if spec.typeOf == "" {
		object.Type = typeNames(spec.key) + " : " + typeNames(spec.value)
	}
	return object
}
