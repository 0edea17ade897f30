package nftables

import (
	"fmt"
	"math"
	"net/netip"

	"github.com/edgelb/edgelb/edge/plan"
)

// maxAffinities bounds what packets can add to one service's map. A source that does not fit is served without affinity.
const maxAffinities = 1 << 20

// affinityMap holds, for all ports of a service, the address of each source's endpoint. Its key is
// hashes, because nft 1.0.6 cannot update a map with a key of more than 16 bytes.
func (d *dialect) affinityMap(frontend *plan.Frontend) *setSpec {
	return &setSpec{
		name:   "affinities_" + digest(frontend.Owner.String()),
		typeOf: "numgen random mod 2 . numgen random mod 2 : " + d.ip + " daddr",
		value:  []field{d.address}, dynamic: true, timeout: true, size: maxAffinities,
	}
}

// affinitySeeds keep a service's ports apart in its map. For a seed of 0 the kernel would draw its own.
func affinitySeeds(frontend *plan.Frontend) [2]uint32 {
	sum := hashOf(frontend.AffinityGroup)
	return [2]uint32{uint32(sum) | 1, uint32(sum>>32) | 1}
}

// affinityRules work on the packet's destination address, as nft cannot feed one lookup into
// another. Conntrack has the original, and the DNAT that follows overwrites it in any case.
func (t translation) affinityRules() rules {
	memory, seeds := t.affinityMap(t.frontend), affinitySeeds(t.frontend)
	t.sets = append(t.sets, memory)
	key := t.sourceHash(math.MaxUint32, seeds[0]) + " . " + t.sourceHash(math.MaxUint32, seeds[1])
	recall := fmt.Sprintf("%s daddr set %s map @%s", t.ip, key, memory.name)

	addresses := make([]element, len(t.endpoints))
	for i, endpoint := range t.endpoints {
		addresses[i].key = addressKey(endpoint.Addr())
	}
	eligible := t.constant("eligible", setSpec{key: []field{t.address}}, addresses)

	var r rules
	r.add("%s %s daddr != %s delete @%s { %s : %[2]s daddr }", recall, t.ip, eligible, memory.name, key)
	r.add("jump %s", t.addChain("choose", t.ip+" daddr set "+t.slotMap(t.slot(), t.endpoints, t.toAddress())))
	// An update renews an element and keeps its value, so only a new source gets the new choice.
	r.add("update @%s { %s timeout %ds : %s daddr } %s", memory.name, key, int(t.frontend.Affinity.Seconds()), t.ip, recall)
	return append(r, t.toChosenAddress()...)
}

// toChosenAddress translates to the endpoint whose address the packet has been given.
func (t translation) toChosenAddress() (r rules) {
	if port, onePort := commonPort(t.endpoints); port == 0 {
		return rules{t.dnat("to " + t.ip + " daddr")}
	} else if onePort {
		return rules{t.dnat(fmt.Sprintf("to %s daddr : %d", t.ip, port))}
	}
	var byAddress []netip.AddrPort
	for rest := t.endpoints; len(rest) > 0; {
		// The few addresses that serve on several ports share their sources out by a second hash.
		count := 1
		for count < len(rest) && rest[count].Addr() == rest[0].Addr() {
			count++
		}
		slot, below := t.sourceHash(slotCount(rest[:count]), affinitySeeds(t.frontend)[0]), uint32(0)
		for _, endpoint := range rest[:count-1] {
			below += endpoint.Weight
			r.add("%s daddr %s %s < %d %s", t.ip, endpoint.Addr(), slot, below, t.dnat("to "+endpoint.String()))
		}
		byAddress = append(byAddress, rest[count-1].AddrPort)
		rest = rest[count:]
	}
	return append(r, t.dnat(fmt.Sprintf("%[1]s to %[1]s daddr map %s", t.ip, t.addressMap(t.dialect, byAddress))))
}
