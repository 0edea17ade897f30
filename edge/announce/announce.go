// Package announce tells the network what package advertise has decided.
package announce

import (
	"github.com/edgelb/edgelb/edge/advertise"
	"github.com/edgelb/edgelb/edge/announce/bgp"
	"github.com/edgelb/edgelb/edge/model"
)

// Announcer is one way to draw traffic to an edge. It is safe for concurrent use.
type Announcer interface {
	// Set replaces all that is announced. It never blocks.
	Set(*advertise.Routes)
	Status() Status
	// Close is for a planned exit, after which the kernel goes on forwarding. Covered says that
	// other edges announce all of it, and is of use only if MayShortenRestart is true.
	Close(covered bool)
	MayShortenRestart() bool
}

// Status is what the network has heard.
type Status struct {
	Sessions []bgp.SessionStatus
}

// Network returns what a decision needs of it.
func (s Status) Network() advertise.Network {
	network := advertise.Network{Uncarried: map[string][]model.Family{}}
	for _, session := range s.Sessions {
		if session.State.Established() {
			network.Connected, network.Announcing = true, network.Announcing || len(session.Routes) > 0
			network.Uncarried[session.Name] = session.Uncarried
		}
	}
	return network
}

// BGP announces to the EdgePeers. forwardingPreserved says that the kernel was forwarding when the agent started.
func BGP(config bgp.Config, forwardingPreserved bool) Announcer {
	return speaker{bgp.New(config), forwardingPreserved}
}

type speaker struct {
	*bgp.Speaker
	forwardingPreserved bool
}

func (s speaker) Set(routes *advertise.Routes) {
	s.Speaker.Set(bgp.Desired{Addresses: routes.Addresses, ForwardingPreserved: s.forwardingPreserved, Sessions: routes.Sessions, Incomplete: routes.Incomplete})
}

func (s speaker) Status() Status { return Status{s.Speaker.Status()} }
