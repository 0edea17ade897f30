package bgp

import (
	"errors"
	"fmt"

	"github.com/edgelb/edgelb/edge/announce/bfd"
	"github.com/edgelb/edgelb/edge/model"
)

var errBFDPortTaken = fmt.Errorf("%w; %w", bfd.ErrPortTaken,
	model.Fix("once the node's other BFD daemon is gone for good, restart the agent, or take bfd out of the EdgePeer and put it back"))

// reconcileBFD starts, stops or retimes the peer's BFD session. None of that resets BGP.
func (p *peer) reconcileBFD(config *model.BFD) {
	if config == nil {
		if p.bfd != nil {
			p.bfd.Close()
			p.bfd = nil
		}
		p.status.update(func(r *report) { r.bfd, r.bfdTrouble = "", nil })
		return
	}
	timers := bfd.Timers{Interval: config.Interval, Multiplier: config.Multiplier}
	if p.bfd != nil {
		p.bfd.SetTimers(timers)
		return
	}
	if err := p.openBFD(timers); err != nil {
		p.status.update(func(r *report) { r.bfd, r.bfdTrouble = bfd.Down.String(), fmt.Errorf("BFD cannot run: %w", err) })
		if !p.bfdPortTaken {
			p.lookAgain.Reset(lastRetry)
		}
		return
	}
	p.followBFD()
}

func (p *peer) openBFD(timers bfd.Timers) (err error) {
	if !p.target.onLink {
		return errors.New("it is single-hop, and the router is not on one of this node's links")
	}
	// The port may be free only because its daemon restarts, and FRR's bfdd cannot start without it.
	if p.bfdPortTaken {
		return errBFDPortTaken
	}
	p.bfdFailures = 0
	p.bfd, err = p.speaker.bfd.Open(bfd.Config{
		Local:     p.target.local,
		Peer:      p.target.router,
		Interface: p.target.device,
		Timers:    timers,
		Resume:    p.restarting,
		Changed:   p.bfdChanged.raise,
	})
	if p.bfdPortTaken = errors.Is(err, bfd.ErrPortTaken); p.bfdPortTaken {
		return errBFDPortTaken
	}
	return err
}

// followBFD ends the BGP session when BFD loses the path. BFD that never came
// up holds nothing back, because many routers start it only once BGP is up.
func (p *peer) followBFD() {
	if p.bfd == nil {
		return
	}
	status := p.bfd.Status()
	// BIRD drops its BFD session with the BGP one. That loss, found late, must not
	// end the next BGP session, or each would end the other without rest.
	if status.Failures != p.bfdFailures && p.attempt != nil && status.LostAfter.After(p.attempt.began) {
		result := p.hangUp(errPathLost)
		result.err = errPathLost
		p.failed(result)
	}
	p.bfdFailures = status.Failures
	p.status.update(func(r *report) { r.bfd, r.bfdTrouble = status.State.String(), nil })
}
