// Package health finds out which nodes and endpoints answer, without the API server.
package health

import (
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/edgelb/edgelb/edge/cadence"
	"github.com/edgelb/edgelb/edge/model"
)

// Rounds are hurried while a verdict may be about to change. A node is dead 2.2 to 3.2 intervals
// after it falls silent, which is about when BFD at three times that interval tells the router.
const (
	hurriedPercent = 40
	missesToDie    = 4
	answersToLive  = 3
)

// Prober sends echoes that the kernels of other nodes answer, so a node whose
// agent is restarting stays alive. It counts unanswered echoes, not time: an
// agent that was starved or paused has sent none and blames no one.
type Prober struct {
	log     *slog.Logger
	changed func()
	echo    *echoSockets
	wake    chan struct{}
	stop    chan struct{}
	done    chan struct{}

	mu      sync.Mutex
	targets map[token]*target
	// interval lies between calm rounds.
	interval time.Duration
}

// token is an echo's payload. It names the target, and a stranger cannot guess it.
type token uint64

type target struct {
	model.Probe
	liveness
}

// liveness is the verdict on one target.
type liveness struct {
	sent, answered  bool // in the current round
	misses, answers int  // in a row
	dead            bool
}

// endRound judges the current round and reports whether the verdict changed.
func (l *liveness) endRound() bool {
	wasDead := l.dead
	switch {
	case l.answered:
		l.misses = 0
		l.answers++
		l.dead = l.dead && l.answers < answersToLive
	case l.sent:
		l.answers = 0
		l.misses++
		l.dead = l.dead || l.misses >= missesToDie
	}
	l.sent, l.answered = false, false
	return l.dead != wasDead
}

func (l *liveness) inDoubt() bool { return l.dead && l.answers > 0 || !l.dead && l.misses > 0 }

// endRound judges all targets. A fault that begins or ends amid a round's echoes
// hits some a round before the rest. So if all are within a round of a verdict
// they get it together, and a general fault never looks like that of a few.
func endRound(all []*liveness) {
	changed, allDying, allReviving := false, true, true
	for _, l := range all {
		changed = l.endRound() || changed
		allDying = allDying && l.misses >= missesToDie-1
		allReviving = allReviving && l.answers >= answersToLive-1
	}
	if changed && (allDying || allReviving) {
		for _, l := range all {
			l.dead = allDying
		}
	}
}

// NewProber starts a prober with no targets. It calls changed, which must not
// block, whenever the result of Dead changes by a verdict.
func NewProber(log *slog.Logger, changed func()) (*Prober, error) {
	echo, err := openEchoSockets()
	if err != nil {
		return nil, err
	}
	p := &Prober{
		log: log, changed: changed, echo: echo,
		wake: make(chan struct{}, 1), stop: make(chan struct{}), done: make(chan struct{}),
	}
	go p.run()
	return p, nil
}

// Set replaces the targets. A new one starts alive, unless its node is known to be dead.
func (p *Prober) Set(probes []model.Probe, interval time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.interval = interval
	known := make(map[model.Probe]token, len(p.targets))
	for id, t := range p.targets {
		known[t.Probe] = id
	}
	dead := p.deadLocked()
	targets := make(map[token]*target, len(probes))
	for _, probe := range probes {
		if id, ok := known[probe]; ok {
			targets[id] = p.targets[id]
		} else {
			targets[token(rand.Uint64())] = &target{Probe: probe, liveness: liveness{dead: dead[probe.Node]}}
		}
	}
	p.targets = targets
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// Dead returns the nodes that answer none of their probes.
func (p *Prober) Dead() map[model.NodeName]bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.deadLocked()
}

func (p *Prober) deadLocked() map[model.NodeName]bool {
	dead := map[model.NodeName]bool{}
	for _, t := range p.targets {
		if t.dead {
			dead[t.Node] = true
		}
	}
	for _, t := range p.targets {
		if !t.dead {
			delete(dead, t.Node)
		}
	}
	return dead
}

// Close stops the prober.
func (p *Prober) Close() {
	close(p.stop)
	<-p.done
	p.echo.close()
}

func (p *Prober) run() {
	defer close(p.done)
	// Not a ticker: every echo gets time for its answer, however late it left.
	timer := time.NewTimer(0)
	defer timer.Stop()
	var wake <-chan struct{}
	for {
		select {
		case <-p.stop:
			return
		case <-wake:
		case <-timer.C:
		}
		changed, idle, hurried, interval := p.round()
		if changed {
			p.changed()
		}
		switch wake = nil; {
		case idle:
			wake = p.wake
		case hurried:
			timer.Reset(interval * hurriedPercent / 100)
		default:
			timer.Reset(cadence.Until(time.Now(), interval))
		}
	}
}

// round reads the answers that are queued, judges, and sends the next echoes.
func (p *Prober) round() (changed, idle, hurried bool, interval time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.echo.drain(func(id token) {
		if t := p.targets[id]; t != nil {
			t.answered = true
		}
	})
	verdicts, wasDead := make([]*liveness, 0, len(p.targets)), make(map[token]bool, len(p.targets))
	for id, t := range p.targets {
		verdicts, wasDead[id] = append(verdicts, &t.liveness), t.dead
	}
	endRound(verdicts)
	devices := deviceIndexes{}
	for id, t := range p.targets {
		if t.dead != wasDead[id] {
			changed = true
			p.log.Info("node liveness changed", "node", t.Node, "alive", !t.dead, "device", t.Device)
		}
		err := p.echo.send(t.Source, t.Address, devices.lookUp(p.echo, t.Device), id)
		t.sent = err == nil
		hurried = hurried || t.sent && t.inDoubt()
		if err != nil && !errors.Is(err, errNoDevice) {
			p.log.Debug("echo not sent", "node", t.Node, "error", err)
		}
	}
	return changed, len(p.targets) == 0, hurried, p.interval
}
