package edge

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/edgelb/edgelb/edge/announce/bgp"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// returnDelay holds back an edge that the others had taken for dead. They left out its pods, so it would
// hash their youngest flows differently. Within this time they hear it again and those flows are copied.
const returnDelay = 2 * time.Second

// announcer is the state that decides what the routers hear.
type announcer struct {
	// preserved is true if the kernel was forwarding when the agent started.
	preserved bool
	// admitted is set once this edge holds the others' flows; started, once it has had sessions.
	admitted, started bool
	// returned is when it last reached the other nodes after losing them.
	returned time.Time
	// programmed are the sorted addresses that the kernel forwards.
	programmed []netip.Addr
	stale      bool
	leaving    leaving
	// held is what the last announcement was held back by.
	held holdBack

	forwarding       map[model.Family]bool
	keys             [][]byte
	replicationStale bool
}

// holdBack is why an edge announces less than its plan.
type holdBack struct {
	// all is set while the edge cannot forward, or lacks the flows.
	all bool
	// unprogrammed holds back the addresses that are not in the kernel yet.
	unprogrammed bool
	phase        leavePhase
}

func (n *Node) isEdge() bool { return n.cluster.Plan().Routes.Tunnel.OnEdge() }

// withdrawUnserved takes back what the new plan drops, before its rules go.
func (n *Node) withdrawUnserved() {
	a := &n.announcer
	served := n.cluster.Served()
	if a.started && slices.ContainsFunc(a.programmed, func(address netip.Addr) bool { return !containsSorted(served, address) }) {
		held := a.held
		held.unprogrammed = true
		n.tellRouters(held)
	}
}

func (n *Node) announce(change plan.Change, now time.Time) {
	a, k := &n.announcer, &n.kernel
	a.stale = a.stale || change.Served || !maps.Equal(a.forwarding, k.forwarding)
	a.forwarding = k.forwarding
	if a.stale {
		previous := a.programmed
		a.programmed = slices.DeleteFunc(n.cluster.Served(), func(address netip.Addr) bool {
			return !k.forwarding[model.FamilyOf(address)] || k.err != nil && !containsSorted(previous, address)
		})
	}
	if !n.isEdge() {
		a.admitted, a.leaving = false, leaving{}
		if a.started {
			a.started = false
			n.speaker.Set(bgp.Desired{})
		}
		return
	}

	self := n.cluster.Edges[n.config.Plan.Node]
	was := a.leaving.phase
	rejoined := a.leaving.step(now, self, n.cutOff(), n.config.DrainDelay)
	if rejoined {
		// It has missed flows. If it has also withdrawn, it catches up before it returns.
		n.resyncFlows()
		a.returned = now
		a.admitted = a.admitted && (was != phaseCutOff || n.announcesAny())
	}
	// Otherwise its routes would be back with its first session, ahead of the flows.
	if n.liveness.stepAlone(n.speaker.Status()) {
		n.resyncFlows()
		a.returned = now
	}
	a.admitted = !n.liveness.alone && (a.admitted || k.rounds > 0 && n.holdsAllFlows(now))
	if !a.admitted && !a.started {
		return // a first session with no routes would end a graceful restart
	}
	held := holdBack{all: !a.admitted || k.damaged, unprogrammed: k.err != nil, phase: a.leaving.phase}
	// What a leaving edge keeps depends on the others, so it looks again each round.
	if a.stale || held != a.held || held.phase.withdraws() || !a.started {
		a.started, a.held, a.stale = true, held, k.err != nil
		n.tellRouters(held)
	}
}

func (n *Node) holdsAllFlows(now time.Time) bool {
	shares := n.replicator != nil && len(n.cluster.Plan().Routes.Tunnel.Edges()) > 0
	return n.replication().Synced && (!shares || now.Sub(n.announcer.returned) >= returnDelay)
}

func (n *Node) announcesAny() bool {
	return slices.ContainsFunc(n.speaker.Status(), func(s bgp.SessionStatus) bool { return len(s.Routes) > 0 && s.State.Established() })
}

func (n *Node) tellRouters(held holdBack) {
	a := &n.announcer
	withdrawal := plan.Withdrawal{Shutdown: held.phase.drains()}
	if held.phase.withdraws() {
		withdrawal.Leave = othersServe(n.config.Plan.Node, n.cluster.Edges, n.prober.Dead(), held.phase)
	}
	served := n.cluster.Served()
	sessions := n.cluster.Sessions(withdrawal)
	a.leaving.kept = nil
	for i := range sessions {
		sessions[i].Routes = slices.DeleteFunc(sessions[i].Routes, func(route model.Route) bool {
			address := route.Prefix.Addr()
			return held.all || !a.forwarding[model.FamilyOf(address)] ||
				held.unprogrammed && route.Prefix.IsSingleIP() && containsSorted(served, address) && !containsSorted(a.programmed, address)
		})
		if len(sessions[i].Routes) > len(a.leaving.kept) {
			a.leaving.kept = sessions[i].Routes
		}
	}
	n.speaker.Set(bgp.Desired{Addresses: n.cluster.Addresses(), ForwardingPreserved: a.preserved, Sessions: sessions})
}

func containsSorted(addresses []netip.Addr, address netip.Addr) bool {
	_, found := slices.BinarySearchFunc(addresses, address, netip.Addr.Compare)
	return found
}
