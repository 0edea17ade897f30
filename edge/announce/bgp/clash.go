package bgp

import (
	"fmt"
	"time"

	wire "github.com/osrg/gobgp/v3/pkg/packet/bgp"

	"github.com/edgelb/edgelb/edge/model"
)

// A router keeps one session for each neighbour address. A second connection
// replaces the first if that offered graceful restart (RFC 4724 section 4.2),
// and is refused otherwise. Either way the CNI could lose its pod routes, so
// edgelb leaves the address to any other program that wants it.

const (
	minClashWait = 10 * time.Second
	// maxClashWait outlasts the usual restart time and connect retry time, both 120 s.
	maxClashWait = 3 * time.Minute
	// clashMemory outlasts the longest pause of a daemon that backs off.
	clashMemory = 10 * time.Minute
)

var errClash = cease(wire.BGP_ERROR_SUB_CONNECTION_COLLISION_RESOLUTION, "another program wants the session")

// clash is what has been seen of another program that uses a session's two addresses.
type clash struct {
	first, last time.Time
	// until is when edgelb may dial again.
	until time.Time
}

// connected records that the program has a connection. The longer it has been
// known, the longer edgelb waits for it: through the restart of a resident
// daemon, but not long for a speaker that was on its way out.
func (c *clash) connected(now time.Time) {
	if c.isNew(now) {
		c.first = now
	}
	c.last = now
	known := min(now.Sub(c.first), maxClashWait)
	c.until = now.Add(min(max(known*3/2, minClashWait), maxClashWait))
}

// dialled records an attempt to connect. A single one may be someone who tests
// the port. A daemon tries again, and the wait then covers its next attempt.
func (c *clash) dialled(now time.Time) {
	if c.isNew(now) {
		c.first, c.last = now, now
		return
	}
	c.connected(now)
}

func (c *clash) isNew(now time.Time) bool { return now.Sub(c.last) > clashMemory }

func (c *clash) active(now time.Time) bool { return now.Before(c.until) }

// giveWay returns why the peer must not dial, having ended its session if it had one.
func (p *peer) giveWay() error {
	p.watchDials()
	if p.attempt == nil {
		connected, err := p.speaker.sockets.othersConnected(p.target.claim())
		if err != nil {
			return fmt.Errorf("cannot tell whether another program has a BGP session with %s: %w", p.target.router, err)
		}
		if connected {
			p.clash.connected(time.Now())
		}
	}
	if !p.clash.active(time.Now()) {
		return nil
	}
	p.disconnect(errClash)
	return fmt.Errorf("another program on this node, such as the CNI's BGP daemon, peers with %s from %s, and a router takes one session "+
		"from an address; %w", p.target.router, p.target.local,
		model.Fixf("give edgelb a second address with sourceInterface, or stop that program and allow up to %.0f minutes", maxClashWait.Minutes()))
}

// watchDials starts to listen for others' attempts, if it has not yet.
func (p *peer) watchDials() {
	if p.stopWatchingDials != nil {
		return
	}
	var err error
	var trouble error
	if p.stopWatchingDials, err = watchDials(p.target, &p.speaker.sockets, p.otherDialled); err != nil {
		trouble = fmt.Errorf("a BGP daemon that starts later on this node would go unnoticed: %w", err)
		p.lookAgain.Reset(lastRetry)
	}
	p.status.update(func(r *report) { r.watchTrouble = trouble })
}
