package replica

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/edgelb/edgelb/edge/conntrack"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// PinRenewal is how often a node repeats the pins of its Direct flows. A pin
// should outlast several renewals, so that an agent can restart between two.
const PinRenewal = time.Minute

// pinFeed holds the Direct flows that this node's pods serve. The edges keep
// no entry for those, so the worker is the one that knows where a flow lives.
type pinFeed struct {
	flows    map[conntrack.Tuple]*pinned
	unproven int
	sweep    uint32
	// own are the flows that wait for this node's own pinner.
	own []conntrack.Tuple
}

type pinned struct {
	told time.Time
	// deadline is the entry's at that time.
	deadline time.Time
	proven   bool
	sweep    uint32
}

func newPinFeed() pinFeed { return pinFeed{flows: map[conntrack.Tuple]*pinned{}} }

func pinOf(key conntrack.Tuple, node model.MAC) plan.Pin {
	return plan.Pin{Protocol: key.Protocol, Client: key.Source, Service: key.Destination, Node: node}
}

func isPinnable(e *conntrack.Entry) bool {
	return isOpen(e) || e.Original.Protocol == model.SCTP && e.Status&conntrack.Assured != 0
}

// observePin renews a flow's pin when that is due, and reports whether the flow is known.
func (r *Replicator) observePin(e *conntrack.Entry) bool {
	p := r.pins.flows[e.Original]
	if p == nil || !isPinnable(e) {
		return false
	}
	p.sweep = r.pins.sweep
	if !p.proven && e.Status&conntrack.Assured != 0 {
		p.proven = true
		r.pins.unproven--
	}
	// A silent UDP flow may have gone to another node; it must not be pulled back.
	if time.Since(p.told) >= PinRenewal &&
		(e.Original.Protocol != model.UDP || time.Until(p.deadline)+timeoutSlack < e.Timeout) {
		r.tellPin(e, p)
	}
	return true
}

func (r *Replicator) addPin(e *conntrack.Entry) {
	p := &pinned{proven: e.Status&conntrack.Assured != 0, sweep: r.pins.sweep}
	if !p.proven {
		if r.pins.unproven >= maxUnproven {
			return
		}
		r.pins.unproven++
	}
	r.pins.flows[e.Original] = p
	r.tellPin(e, p)
}

func (r *Replicator) tellPin(e *conntrack.Entry, p *pinned) {
	p.told = time.Now()
	p.deadline = p.told.Add(e.Timeout)
	r.tell(&message{kind: kindPin, flow: flow{key: e.Original}})
	r.pins.own = append(r.pins.own, e.Original)
}

// feedOwnPins serves an edge that has Direct pods itself.
func (r *Replicator) feedOwnPins() error {
	keys := r.pins.own
	r.pins.own = nil
	if len(keys) == 0 || !r.desired.Edge || r.Pinner == nil {
		return nil
	}
	mac := r.Node.MAC()
	pins := make([]plan.Pin, len(keys))
	for i, key := range keys {
		pins[i] = pinOf(key, mac)
	}
	if err := r.Pinner.Pin(pins); err != nil {
		r.pins.repeat()
		return fmt.Errorf("pin flows: %w", err)
	}
	return nil
}

// repeat gives all pins to this node's own pinner again.
func (f *pinFeed) repeat() { f.own = slices.Collect(maps.Keys(f.flows)) }

func (f *pinFeed) forgetUnseen() {
	for key, p := range f.flows {
		if p.sweep != f.sweep {
			delete(f.flows, key)
			if !p.proven {
				f.unproven--
			}
		}
	}
}

func (f *pinFeed) appendAll(b []byte) []byte {
	for key := range f.flows {
		b = (&message{kind: kindPin, flow: flow{key: key}}).appendTo(b)
	}
	return b
}
