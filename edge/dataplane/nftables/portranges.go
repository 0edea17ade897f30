package nftables

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

type addressProtocol struct {
	address  netip.Addr
	protocol model.Protocol
}

// portRanges are the frontends with a port range on one address and protocol. While a change
// is written in parts, an old and a new one may overlap, which the kernel would refuse.
type portRanges struct {
	// wanted is keyed by the first port.
	wanted map[uint16]*plan.Frontend
	held   map[rangePart]struct{}
}

// rangePart is a frontend from the first port that no lower range has.
type rangePart struct {
	frontend *plan.Frontend
	first    uint16
}

func (r *ruleset) noteRange(frontend *plan.Frontend, by int) addressProtocol {
	key := addressProtocol{frontend.Address, frontend.Protocol}
	if r.ranges[key] == nil {
		r.ranges[key] = &portRanges{wanted: map[uint16]*plan.Frontend{}}
	}
	if r.ranges[key].wanted[frontend.Port] = frontend; by < 0 {
		delete(r.ranges[key].wanted, frontend.Port)
	}
	return key
}

func (r *ruleset) holdRanges(key addressProtocol, fragmentOf func(*plan.Frontend) fragment) {
	ranges, parts, free := r.ranges[key], map[rangePart]struct{}{}, 0
	for _, port := range slices.Sorted(maps.Keys(ranges.wanted)) {
		if frontend := ranges.wanted[port]; int(frontend.EndPort) >= free {
			parts[rangePart{frontend, max(port, uint16(free))}] = struct{}{}
			free = int(frontend.EndPort) + 1
		}
	}
	holdOthers := func(parts, except map[rangePart]struct{}, by int) {
		for part := range parts {
			if _, same := except[part]; !same {
				frontend := part.frontend
				if frontend.Port != part.first {
					frontend = new(*frontend)
					frontend.Port = part.first
				}
				r.hold(frontend, fragmentOf(frontend).withoutBulk(), by)
			}
		}
	}
	holdOthers(ranges.held, parts, -1)
	holdOthers(parts, ranges.held, 1)
	if ranges.held = parts; len(parts) == 0 {
		delete(r.ranges, key)
	}
}
