// Package inspect answers questions about one service's traffic on this node:
// which flows it has, who sends to it, and whether its endpoints can be reached.
package inspect

import (
	"context"
	"crypto/ecdh"
	"crypto/hpke"
	"encoding/json"
	"net/netip"

	"go4.org/netipx"

	"github.com/edgelb/edgelb/edge/fastpath"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// Question is about one service.
type Question struct {
	plan.ServicePlan
	Marks model.Marks
	// FastPath may be nil.
	FastPath *fastpath.Path
	// Clients is nil for all.
	Clients *netipx.IPSet
	// Limit is the length of the longest list in the answer.
	Limit int
}

// Action is Flows, Sources or SendProbes.
type Action func(context.Context, Question) (Answer, error)

// Answer is what one node says. Agents and command lines of different versions exchange it, so fields are only ever added.
type Answer struct {
	Error string `json:"error,omitempty"`

	// Flows are the first open ones, in the order of their clients, out of Total.
	Flows []Flow `json:"flows,omitempty"`
	Total int    `json:"total,omitempty"`
	// Arrivals are the like, for flows that came here addressed to an endpoint.
	Arrivals []Flow `json:"arrivals,omitempty"`
	// Handshakes has an entry for each endpoint with a TCP connection.
	Handshakes map[netip.Addr]Handshakes `json:"handshakes,omitempty"`
	// Seen and Pinned are the pin keys of Direct flows that this edge carries now, and has carried of late.
	Seen   [][]byte `json:"seen,omitempty"`
	Pinned [][]byte `json:"pinned,omitempty"`

	Sources []Source `json:"sources,omitempty"`

	Probes []Probe `json:"probes,omitempty"`
	// Unprobed counts the endpoints' ports that got no probe.
	Unprobed int `json:"unprobed,omitempty"`
}

const sealInfo = "edgelb query answer"

// NewKey returns a key for one query.
func NewKey() (hpke.PrivateKey, error) { return hpke.DHKEM(ecdh.X25519()).GenerateKey() }

// ParseKey reads the public half of a key from NewKey.
func ParseKey(key []byte) (hpke.PublicKey, error) { return hpke.DHKEM(ecdh.X25519()).NewPublicKey(key) }

// Seal encrypts an answer, since the agent's port speaks plain HTTP.
func (a *Answer) Seal(key hpke.PublicKey) ([]byte, error) {
	text, err := json.Marshal(a)
	if err != nil {
		return nil, err
	}
	return hpke.Seal(key, hpke.HKDFSHA256(), hpke.AES256GCM(), []byte(sealInfo), text)
}

// Open reverses Seal.
func (a *Answer) Open(key hpke.PrivateKey, sealed []byte) error {
	text, err := hpke.Open(key, hpke.HKDFSHA256(), hpke.AES256GCM(), []byte(sealInfo), sealed)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, a)
}

func (q *Question) admits(client netip.Addr) bool {
	return q.Clients == nil || q.Clients.Contains(client)
}

// destinations is a set of ports by address and protocol.
type destinations map[netip.Addr][]*plan.Frontend

func destinationsOf(frontends []*plan.Frontend) destinations {
	all := destinations{}
	for _, f := range frontends {
		all[f.Address] = append(all[f.Address], f)
	}
	return all
}

func (d destinations) find(protocol model.Protocol, to netip.AddrPort) *plan.Frontend {
	for _, f := range d[to.Addr()] {
		if f.Protocol == protocol && f.Port <= to.Port() && to.Port() <= f.LastPort() {
			return f
		}
	}
	return nil
}
