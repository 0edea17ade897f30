// Package pins keeps Direct flows on their nodes. Edges hold no conntrack entry for
// such a flow, so the node with the pod reports it, and every edge pins it to that node.
package pins

import (
	"errors"
	"time"

	"github.com/edgelb/edgelb/edge/conntrack"
	"github.com/edgelb/edgelb/edge/dataplane"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

const (
	// renewal leaves room for an agent's restart within dataplane.PinLifetime.
	renewal = time.Minute
	// slack covers the rounding of timeouts to seconds.
	slack = 3 * time.Second
)

// Change adds, renews or removes a flow's pin.
type Change struct {
	Flow   conntrack.Tuple
	Remove bool
}

// Apply makes one node's changes, and returns how many pins found no room. A nil pinner takes none.
func Apply(pinner dataplane.Pinner, node model.NodeName, changes []Change) (dropped int, err error) {
	if pinner == nil {
		return 0, nil
	}
	last := make(map[conntrack.Tuple]bool, len(changes))
	for _, change := range changes {
		last[change.Flow] = change.Remove
	}
	mac, lists := node.MAC(), map[bool][]plan.Pin{}
	for flow, remove := range last {
		lists[remove] = append(lists[remove], plan.Pin{Protocol: flow.Protocol, Client: flow.Source, Service: flow.Destination, Node: mac})
	}
	removeErr := pinner.Unpin(lists[true])
	if dropped, err = pinner.Pin(lists[false]); dropped > 0 {
		err = errors.Join(err, errors.New("the map of pins is full, so new Direct flows are not protected"))
	}
	return dropped, errors.Join(removeErr, err)
}

// Table holds the Direct flows that this node's pods serve. It does no I/O, and its times count from any origin.
type Table map[conntrack.Tuple]Flow

// Flow is what a node remembers of one that it has reported.
type Flow struct {
	// Seen is when its entry was last given to Renew.
	Seen time.Duration
	// deadline is the entry's at the time of the last report.
	reported, deadline time.Duration
}

// Renew takes the entry of an open flow, known or new, and reports whether its pin is due.
func (t Table) Renew(now time.Duration, e *conntrack.Entry) (due bool) {
	f, known := t[e.Original]
	// A silent UDP flow may have gone to another node; it must not be pulled back.
	if due = !known || now-f.reported >= renewal && (e.Original.Protocol != model.UDP || now+e.Timeout > f.deadline+slack); due {
		f.reported, f.deadline = now, now+e.Timeout
	}
	f.Seen = now
	t[e.Original] = f
	return due
}
