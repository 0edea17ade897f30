package bfd

import (
	"math"
	"math/rand/v2"
	"time"
)

// Timers are what one end asks for, in both directions.
type Timers struct {
	Interval   time.Duration
	Multiplier uint8
}

// slowInterval is the least time between packets of a session that is not up.
const slowInterval = time.Second

type intervals struct{ tx, rx time.Duration }

// machine is the state machine of RFC 5880 section 6.8. It does no I/O and reads no clock.
type machine struct {
	state      State
	diagnostic diagnostic
	local      discriminator
	// failures counts the times that the path was lost while the session was up.
	failures uint64
	// lostAfter is when the peer was last heard before the newest failure.
	lostAfter time.Time

	wanted Timers
	// While polling, the peer has not confirmed the advertised intervals, and
	// the effective ones are the safer of old and new.
	advertised, effective intervals
	polling               bool

	// remote is the last packet accepted, at heardAt. That is zero once the detection time has passed.
	remote  packet
	heardAt time.Time

	sentAt time.Time
	// jitter is the share of the interval to wait after sentAt.
	jitter float64
	// changed and owesFinal ask for a packet ahead of the periodic one.
	changed, owesFinal bool

	// resumeBy, unless zero, is when to stop listening for a suspended session.
	resumeBy time.Time
}

func newMachine(local discriminator, timers Timers) *machine {
	m := &machine{local: local, wanted: timers}
	m.forgetPeer()
	m.enter(Down, diagNone)
	return m
}

// awaitResume keeps a new machine silent until it hears the peer, which may
// still hold the session of an earlier process. Saying Down would end that one.
func (m *machine) awaitResume(now time.Time) {
	m.resumeBy = now.Add(2 * max(m.wanted.Interval, slowInterval))
}

func (m *machine) setTimers(timers Timers) {
	m.wanted = timers
	m.negotiate()
}

func (m *machine) forgetPeer() {
	m.remote = packet{state: Down, requiredRx: time.Microsecond}
	m.heardAt = time.Time{}
}

func (m *machine) enter(state State, why diagnostic) {
	m.state, m.diagnostic, m.changed = state, why, true
	m.negotiate()
}

// negotiate moves the advertised intervals to the wanted ones (section 6.8.3).
func (m *machine) negotiate() {
	target := intervals{tx: m.wanted.Interval, rx: m.wanted.Interval}
	switch {
	case m.state != Up:
		target.tx = max(target.tx, slowInterval)
		m.advertised, m.effective, m.polling = target, target, false
	case !m.polling && m.advertised != target:
		m.advertised, m.polling = target, true
		m.effective = intervals{tx: min(m.effective.tx, target.tx), rx: max(m.effective.rx, target.rx)}
	}
}

// receive handles a packet from the peer (section 6.8.6).
func (m *machine) receive(p packet, now time.Time) {
	if !m.resumeBy.IsZero() {
		m.resumeBy = time.Time{}
		if p.state == Up {
			m.local = p.yours
			m.enter(Init, diagNone)
		}
	}
	if p.yours != 0 && p.yours != m.local {
		return
	}
	heardBefore := m.heardAt
	m.remote, m.heardAt = p, now
	if m.polling && p.final {
		m.effective, m.polling = m.advertised, false
		m.negotiate()
	}
	if m.state == AdminDown {
		return
	}
	switch {
	case p.state == AdminDown:
		// Someone turned BFD off, which says nothing about the path (RFC 5882 section 3.2).
		if m.state != Down {
			m.enter(Down, diagNeighborDown)
		}
	case m.state == Down && p.state == Down:
		m.enter(Init, m.diagnostic)
	case m.state == Down && p.state == Init, m.state == Init && p.state != Down:
		m.enter(Up, diagNone)
	case m.state == Up && p.state == Down:
		// A peer that blames us while we are up has lost no packets. FRR says
		// this when it replaces its session, as it does when BGP first connects.
		if p.diagnostic != diagNeighborDown {
			m.failures, m.lostAfter = m.failures+1, heardBefore
		}
		m.enter(Down, diagNeighborDown)
	}
	m.owesFinal = m.owesFinal || p.poll
}

// advance runs the timers up to now, and returns the packets to send.
func (m *machine) advance(now time.Time) []packet {
	if now.Before(m.resumeBy) {
		return nil
	}
	m.resumeBy = time.Time{}
	if expiry, ok := m.expiry(); ok && !now.Before(expiry) {
		if m.state == Up {
			m.failures, m.lostAfter = m.failures+1, m.heardAt
		}
		m.forgetPeer()
		if m.state == Up || m.state == Init {
			m.enter(Down, diagTimeExpired)
		}
	}
	var packets []packet
	if due, ok := m.nextPeriodic(); m.changed || ok && !now.Before(due) {
		packets = append(packets, m.packet())
		m.changed, m.sentAt = false, now
		// Section 6.8.7 asks for 75 to 100%, or to 90% with a multiplier of one.
		m.jitter = 0.75 + 0.15*rand.Float64()
	}
	if m.owesFinal {
		final := m.packet()
		final.poll, final.final = false, true
		packets = append(packets, final)
		m.owesFinal = false
	}
	return packets
}

// deadline returns when advance next has work, if ever.
func (m *machine) deadline() (time.Time, bool) {
	if !m.resumeBy.IsZero() {
		return m.resumeBy, true
	}
	due, sends := m.nextPeriodic()
	if expiry, expires := m.expiry(); expires && (!sends || expiry.Before(due)) {
		return expiry, true
	}
	return due, sends
}

// expiry returns the end of the detection time (section 6.8.4).
func (m *machine) expiry() (time.Time, bool) {
	detection := time.Duration(m.remote.multiplier) * max(m.effective.rx, m.remote.desiredTx)
	return m.heardAt.Add(detection), !m.heardAt.IsZero()
}

// nextPeriodic returns when the next periodic packet is due (section 6.8.7).
func (m *machine) nextPeriodic() (time.Time, bool) {
	onDemand := m.remote.demand && m.state == Up && m.remote.state == Up && !m.polling
	interval := max(m.effective.tx, m.remote.requiredRx)
	return m.sentAt.Add(time.Duration(float64(interval) * m.jitter)), m.remote.requiredRx != 0 && !onDemand
}

func (m *machine) packet() packet {
	return packet{
		diagnostic: m.diagnostic,
		state:      m.state,
		poll:       m.polling,
		multiplier: m.wanted.Multiplier,
		mine:       m.local,
		yours:      m.remote.mine,
		desiredTx:  m.advertised.tx,
		requiredRx: m.advertised.rx,
	}
}

// farewell returns the last packet of this process. With a grace time, a
// session that is up stays so, and the peer's detection time grows to
// that, less a millisecond for each interval at most. Otherwise the session ends with AdminDown.
func (m *machine) farewell(grace time.Duration) packet {
	if grace == 0 || m.state != Up {
		m.enter(AdminDown, diagAdminDown)
		return m.packet()
	}
	p := m.packet()
	// The peer multiplies the longer of the two intervals.
	interval := max(p.desiredTx, m.remote.requiredRx)
	p.multiplier = max(p.multiplier, uint8(min(grace/interval, math.MaxUint8)))
	p.desiredTx = max(interval, (grace / time.Duration(p.multiplier)).Truncate(time.Millisecond))
	p.poll = true
	return p
}
