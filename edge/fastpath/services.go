package fastpath

import (
	"crypto/sha256"
	"encoding/binary"
	"math/bits"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/edgelb/edgelb/edge/fastpath/bpf"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// services turns an edge's frontends into map entries. Its methods are called from one goroutine.
type services struct {
	frontends   mirror[bpf.Destination, bpf.Frontend]
	portRanges  mirror[bpf.PortPrefix, bpf.Frontend]
	addressBits mirror[uint32, uint64]
	denied      mirror[bpf.DeniedPrefix, uint8]
	nextHops    hopLists

	// pinned reports whether the rules keep a family's Direct flows on their nodes.
	pinned func(model.Family) bool
	// removed hears of a frontend that is gone.
	removed func(bpf.Destination)

	known     map[plan.FrontendKey]*plan.Frontend
	entries   map[plan.FrontendKey]bpf.Frontend
	addresses map[netip.Addr]addressUse
	bitUses   map[uint16]int
	lists     map[plan.DenyList]*netipx.IPSet
	epoch     uint32
	// direct counts the frontends that go by pins.
	direct int
}

// addressUse counts an address's frontends: those that the program has, and among them
// those with a port range and those that close the other ports; and those that it lacks.
type addressUse struct{ listed, ranges, exclusive, unlisted int }

func isListed(f *plan.Frontend) bool { return f.Announced || len(f.Denied) > 0 }

func destinationOf(key plan.FrontendKey) bpf.Destination {
	return bpf.Destination{Address: bpf.AddressOf(key.Address), V6: bpf.V6(key.Address), Protocol: uint8(key.Protocol), Port: bpf.Net16(key.Port)}
}

// replace makes these the only frontends.
func (s *services) replace(frontends map[plan.FrontendKey]*plan.Frontend) {
	var changes []plan.FrontendChange
	for key, old := range s.known {
		if frontends[key] == nil {
			changes = append(changes, plan.FrontendChange{Old: old})
		}
	}
	for key, frontend := range frontends {
		if s.known[key] != frontend {
			changes = append(changes, plan.FrontendChange{New: frontend})
		}
	}
	s.change(changes)
}

// change goes by the frontends that it knows, not by Old, so it may be given a change twice.
func (s *services) change(changes []plan.FrontendChange) {
	for _, c := range changes {
		if s.known[c.Key()] != c.New {
			s.set(c.Key(), c.New)
		}
	}
}

// set takes nil for a frontend that is gone. What is new is written before what it replaces is removed.
func (s *services) set(key plan.FrontendKey, next *plan.Frontend) {
	if s.known == nil {
		s.known, s.entries = map[plan.FrontendKey]*plan.Frontend{}, map[plan.FrontendKey]bpf.Frontend{}
		s.addresses, s.bitUses = map[netip.Addr]addressUse{}, map[uint16]int{}
	}
	old := s.known[key]
	if s.known[key] = next; next == nil {
		delete(s.known, key)
	}
	before, wasListed := s.entries[key]
	listed := next != nil && isListed(next)
	var prefixes []bpf.PortPrefix
	if listed {
		s.entries[key], prefixes = s.newEntry(old, next, before.Epoch), portPrefixes(next)
		if next.EndPort == 0 {
			s.frontends.set(destinationOf(key), s.entries[key])
		}
		for _, prefix := range prefixes {
			s.portRanges.set(prefix, s.entries[key])
		}
	}
	if wasListed {
		if !listed || next.EndPort != 0 {
			s.frontends.remove(destinationOf(key))
		}
		for _, prefix := range portPrefixes(old) {
			// Another range may have taken these ports already.
			if s.portRanges.get(prefix).FirstPort == before.FirstPort && !slices.Contains(prefixes, prefix) {
				s.portRanges.remove(prefix)
			}
		}
		if s.nextHops.release(before.NextHops); !listed {
			delete(s.entries, key)
			s.removed(destinationOf(key))
		}
	}
	s.countAddress(key.Address, old, next)
}

func (s *services) newEntry(old, f *plan.Frontend, epoch uint32) bpf.Frontend {
	entry := bpf.Frontend{FirstPort: bpf.Net16(f.Port), Epoch: epoch}
	for i, list := range f.Denied {
		entry.Denied[i] = listID(list, f.Address)
	}
	switch {
	case !f.Announced:
	case f.ECMP != nil:
		entry.Treatment, entry.NextHops = bpf.ProgramsTreatmentBY_PIN, s.nextHops.hold(f.ECMP.Shares())
		if !s.pinsHold(old, f) {
			s.epoch++
			entry.Epoch = s.epoch
		}
	case f.Protocol == model.TCP && f.Limits.Open > 0:
		// An entry with a stale window cannot verify a reset, so the closed connection would go on counting.
	case f.Outside == nil || f.Outside.Source == plan.SourceSteer: // connections outlive the last endpoint
		entry.Treatment = bpf.ProgramsTreatmentBY_CONNTRACK
	}
	return entry
}

// pinsHold reports whether the rules would still send each of a Direct frontend's flows where they did.
func (s *services) pinsHold(old, next *plan.Frontend) bool {
	switch {
	case old == nil || old.ECMP == nil || old.Restricted != next.Restricted || !slices.Equal(old.SourceRanges, next.SourceRanges):
		return false
	case next.Stateless || !s.pinned(model.FamilyOf(next.Address)):
		return old.Affinity == next.Affinity && slices.Equal(old.ECMP.Shares(), next.ECMP.Shares())
	}
	return !slices.ContainsFunc(old.ECMP.Live, func(node model.NodeName) bool {
		_, lives := slices.BinarySearch(next.ECMP.Live, node)
		return !lives
	})
}

// portPrefixes covers a port range with the fewest prefixes.
func portPrefixes(f *plan.Frontend) (prefixes []bpf.PortPrefix) {
	key := f.FrontendKey
	for port := int(f.Port); port <= int(f.EndPort) && f.EndPort != 0; {
		free := min(bits.TrailingZeros16(uint16(port)), bits.Len(uint(int(f.EndPort)-port+1))-1)
		key.Port = uint16(port)
		prefixes = append(prefixes, bpf.PortPrefix{Bits: uint32(8*binary.Size(bpf.Destination{}) - free), Destination: destinationOf(key)})
		port += 1 << free
	}
	return prefixes
}

func (s *services) countAddress(address netip.Addr, old, next *plan.Frontend) {
	was := s.addresses[address]
	use := was
	count := func(f *plan.Frontend, by int) {
		add := func(counter *int, applies bool) {
			if applies {
				*counter += by
			}
		}
		if f != nil {
			add(&use.listed, isListed(f))
			add(&use.unlisted, !isListed(f))
			add(&use.ranges, isListed(f) && f.EndPort != 0)
			add(&use.exclusive, isListed(f) && f.Exclusive)
			add(&s.direct, f.Announced && f.ECMP != nil)
		}
	}
	count(old, -1)
	count(next, 1)
	if s.addresses[address] = use; use == (addressUse{}) {
		delete(s.addresses, address)
	}
	key, entry := destinationOf(plan.FrontendKey{Address: address}), bpf.Frontend{HasRanges: use.ranges > 0}
	if use.exclusive > 0 && use.unlisted == 0 {
		entry.Treatment = bpf.ProgramsTreatmentREFUSED
	}
	if use.listed > 0 {
		s.frontends.set(key, entry)
	} else if was.listed > 0 {
		s.frontends.remove(key)
	}
	s.countBit(address, min(use.listed, 1)-min(was.listed, 1))
}

func (s *services) countBit(address netip.Addr, by int) {
	if by == 0 {
		return
	}
	bytes := address.As16()
	low := binary.BigEndian.Uint16(bytes[14:])
	index, bit := uint32(low/64), uint64(1)<<(low%64)
	word := s.addressBits.get(index) | bit
	if s.bitUses[low] += by; s.bitUses[low] == 0 {
		delete(s.bitUses, low)
		word &^= bit
	}
	s.addressBits.set(index, word)
}

// idOf is never zero, and the same for every agent, so a restart rewrites nothing.
func idOf(content []byte) uint64 {
	sum := sha256.Sum256(content)
	return binary.BigEndian.Uint64(sum[:]) | 1
}

// listID stands for the part of a list that is in an address's family.
func listID(list plan.DenyList, family netip.Addr) uint64 {
	return idOf(append([]byte(list), bpf.V6(family)))
}

func (s *services) setDenied(lists map[plan.DenyList]*netipx.IPSet) {
	entries := func(list plan.DenyList, sources *netipx.IPSet) map[bpf.DeniedPrefix]bool {
		if sources == nil {
			return nil
		}
		all, ids := map[bpf.DeniedPrefix]bool{}, [...]uint64{listID(list, netip.IPv4Unspecified()), listID(list, netip.IPv6Unspecified())}
		for _, prefix := range sources.Prefixes() {
			id := ids[bpf.V6(prefix.Addr())]
			all[bpf.DeniedPrefix{Bits: uint32(64 + prefix.Bits()), List: [2]uint32{uint32(id >> 32), uint32(id)}, Address: bpf.AddressOf(prefix.Addr())}] = true
		}
		return all
	}
	change := func(list plan.DenyList) {
		next := entries(list, lists[list])
		for key := range next {
			s.denied.set(key, 1)
		}
		for key := range entries(list, s.lists[list]) {
			if !next[key] {
				s.denied.remove(key)
			}
		}
	}
	for list, sources := range lists {
		if s.lists[list] != sources {
			change(list)
		}
	}
	for list := range s.lists {
		if lists[list] == nil {
			change(list)
		}
	}
	s.lists = lists
}
