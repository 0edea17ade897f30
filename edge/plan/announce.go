package plan

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/edgelb/edgelb/edge/model"
)

// Withdrawal holds routes back. The zero value holds back nothing.
type Withdrawal struct {
	// Shutdown adds GracefulShutdown to every route.
	Shutdown bool
	// Leave, if set, says whether another edge announces a prefix. Those are
	// withdrawn, but for a range with an address that only this edge serves.
	Leave func(netip.Prefix) bool
}

func (p *Planner) ownBGPPeers() []*model.BGPPeer {
	var own []*model.BGPPeer
	for _, name := range slices.Sorted(maps.Keys(p.bgpPeers)) {
		if router := p.bgpPeers[name]; router.Nodes.Matches(p.self().Labels) {
			own = append(own, router)
		}
	}
	return own
}

// Served returns the addresses that this edge forwards to an endpoint, sorted.
func (p *Planner) Served() []netip.Addr {
	var addresses []netip.Addr
	for address, uses := range p.index.served {
		if slices.ContainsFunc(uses, func(s served) bool { return s.here }) {
			addresses = append(addresses, address)
		}
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return addresses
}

// Sessions returns this edge's BGP sessions, with their routes.
func (p *Planner) Sessions(withdrawal Withdrawal) []model.Session {
	if !p.site.edge {
		return nil
	}
	addresses := p.Served()
	if withdrawal.Leave != nil {
		addresses = slices.DeleteFunc(addresses, func(a netip.Addr) bool { return withdrawal.Leave(HostPrefix(a)) })
	}
	var sessions []model.Session
	for _, router := range p.ownBGPPeers() {
		routes := routeSet{}
		p.addHostRoutes(routes, router, addresses)
		for _, pool := range p.pools {
			for _, advertisement := range pool.Advertisements {
				if advertisement.Ranges && pool.Nodes.Matches(p.self().Labels) && p.applies(advertisement, router) {
					routes.addRanges(p.withoutVital(pool.Ranges), advertisement, addresses, withdrawal)
				}
			}
		}
		if router.ServiceRanges != nil {
			routes.addRanges(p.serviceRanges, *router.ServiceRanges, nil, withdrawal)
		}
		sessions = append(sessions, model.Session{SessionConfig: router.SessionConfig, Routes: routes.sorted(withdrawal.Shutdown)})
	}
	return sessions
}

func (p *Planner) applies(advertisement model.Advertisement, router *model.BGPPeer) bool {
	return advertisement.Nodes.Matches(p.self().Labels) && advertisement.Peers.Matches(router.Labels)
}

func (p *Planner) addHostRoutes(routes routeSet, router *model.BGPPeer, addresses []netip.Addr) {
	for _, address := range addresses {
		uses := p.index.served[address]
		pods := 0
		for _, use := range uses {
			if router.LinkBandwidth && use.ownPodsOnly {
				pods = max(pods, use.pods)
			}
		}
		_, pool := p.poolOf(model.Allocation{Address: address, Pool: uses[0].pool})
		// An address that its pool has shrunk away from is in no range, nor is one that leads to the API server.
		orphan := !covers(pool.Ranges, address) || slices.ContainsFunc(p.vital.dialled, func(to netip.AddrPort) bool { return to.Addr() == address })
		for _, advertisement := range pool.Advertisements {
			if (!advertisement.Ranges || orphan) && p.applies(advertisement, router) {
				routes.add(HostPrefix(address), advertisement).Pods = uint32(pods)
			}
		}
	}
}

type routeSet map[netip.Prefix]*model.Route

// add merges an advertisement into a route: communities add up, and the highest local preference wins.
func (s routeSet) add(prefix netip.Prefix, advertisement model.Advertisement) *model.Route {
	route := s[prefix]
	if route == nil {
		route = &model.Route{Prefix: prefix}
		s[prefix] = route
	}
	route.Communities = append(route.Communities, advertisement.Communities...)
	if pref := advertisement.LocalPref; pref != nil && (route.LocalPref == nil || *pref > *route.LocalPref) {
		route.LocalPref = pref
	}
	return route
}

func (s routeSet) addRanges(ranges []netip.Prefix, advertisement model.Advertisement, kept []netip.Addr, withdrawal Withdrawal) {
	for _, prefix := range ranges {
		if withdrawal.Leave == nil || !withdrawal.Leave(prefix) || slices.ContainsFunc(kept, prefix.Contains) {
			s.add(prefix, advertisement)
		}
	}
}

func (s routeSet) sorted(shutdown bool) []model.Route {
	routes := make([]model.Route, 0, len(s))
	for _, route := range s {
		if shutdown {
			route.Communities = append(route.Communities, model.GracefulShutdown)
		}
		slices.SortFunc(route.Communities, model.Community.Compare)
		route.Communities = slices.Compact(route.Communities)
		routes = append(routes, *route)
	}
	slices.SortFunc(routes, func(a, b model.Route) int { return a.Prefix.Compare(b.Prefix) })
	return routes
}
