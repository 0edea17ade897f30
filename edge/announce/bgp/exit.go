package bgp

import (
	"time"

	"github.com/edgelb/edgelb/edge/model"
)

// An agent cannot tell a restart from a reboot. Where other edges cover it, it asks
// the routers to wait only as long as a restart takes.
const (
	coveredRestart = 5 * time.Second
	// exitDelay follows the last message, so that the routers give up within coveredRestart of the exit.
	exitDelay = 250 * time.Millisecond
	// reopenTimeout bounds the attempts at the last session.
	reopenTimeout = 3 * time.Second
	// reopenedFor lets a router act on End-of-RIB. It drops the routes that are still stale when a session ends again.
	reopenedFor = 300 * time.Millisecond
)

// MayShortenRestart reports whether Close has any use for covered.
func (s *Speaker) MayShortenRestart() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.peers {
		if p.mayShortenRestart() {
			return true
		}
	}
	return false
}

func (p *peer) mayShortenRestart() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return mayShortenRestart(p.config)
}

func mayShortenRestart(config model.SessionConfig) bool {
	return config.BFD != nil && config.RestartTime > coveredRestart
}

// exit ends the peer for good.
func (p *peer) exit(cause error) {
	if !p.covered.Load() || !p.mayShortenRestart() {
		p.leave(cause)
		return
	}
	p.target.restartTime = coveredRestart
	if p.hangUp(cause).graceful {
		p.reopen()
	}
	p.leave(cause)
	time.Sleep(exitDelay)
}

// reopen opens one more session, because only an OPEN carries the restart time. BFD alone would not do:
// FRR ignores it once the session has closed, and so may any router that follows RFC 5882 section 4.3.2.
func (p *peer) reopen() {
	for deadline := time.Now().Add(reopenTimeout); time.Now().Before(deadline); time.Sleep(firstRetry) {
		p.status.update(func(r *report) { r.state = Connecting })
		p.connect()
		for p.attempt != nil && time.Now().Before(deadline) {
			status, _ := p.status.get()
			select {
			case result := <-p.attempt.done:
				p.finished(result)
			case <-time.After(reopenedFor):
				if status.State.Established() {
					return
				}
			}
		}
	}
	p.status.log.Warn("could not tell the router of a shorter restart time; it may keep the routes for the whole of it")
}
