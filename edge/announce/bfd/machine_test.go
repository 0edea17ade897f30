package bfd

import (
	"math/rand/v2"
	"testing"
	"time"
)

const (
	ours, theirs discriminator = 2, 1
	ms                         = time.Millisecond
)

var (
	epoch = time.Unix(1e9, 0)
	usual = Timers{Interval: 300 * ms, Multiplier: 3}
)

func from(state State) packet {
	return packet{state: state, multiplier: 3, mine: theirs, yours: ours, desiredTx: 300 * ms, requiredRx: 300 * ms}
}

// machineIn returns a machine that has just heard its peer, with no poll under way.
func machineIn(state State) *machine {
	m := newMachine(ours, usual)
	m.enter(state, diagNone)
	m.remote, m.heardAt = from(state), epoch
	m.effective, m.polling = m.advertised, false
	m.advance(epoch)
	return m
}

// The rows are the diagram of RFC 5880 section 6.2 and the rules of section 6.8.6.
func TestTransitions(t *testing.T) {
	for _, c := range []struct {
		in, hears, want State
		diagnostic      diagnostic
		failures        uint64
	}{
		{Down, AdminDown, Down, diagNone, 0},
		{Down, Down, Init, diagNone, 0},
		{Down, Init, Up, diagNone, 0},
		{Down, Up, Down, diagNone, 0},
		{Init, AdminDown, Down, diagNeighborDown, 0},
		{Init, Down, Init, diagNone, 0},
		{Init, Init, Up, diagNone, 0},
		{Init, Up, Up, diagNone, 0},
		{Up, AdminDown, Down, diagNeighborDown, 0},
		{Up, Down, Down, diagNeighborDown, 1},
		{Up, Init, Up, diagNone, 0},
		{Up, Up, Up, diagNone, 0},
		{AdminDown, AdminDown, AdminDown, diagNone, 0},
		{AdminDown, Down, AdminDown, diagNone, 0},
		{AdminDown, Init, AdminDown, diagNone, 0},
		{AdminDown, Up, AdminDown, diagNone, 0},
	} {
		m := machineIn(c.in)
		m.receive(from(c.hears), epoch)
		if m.state != c.want || m.diagnostic != c.diagnostic || m.failures != c.failures {
			t.Errorf("%s hears %s: got %s, diagnostic %d, %d failures; want %s, %d, %d",
				c.in, c.hears, m.state, m.diagnostic, m.failures, c.want, c.diagnostic, c.failures)
		}
		if told := len(m.advance(epoch)) == 1; told != (c.in != c.want) {
			t.Errorf("%s hears %s: told the peer at once = %t", c.in, c.hears, told)
		}
	}
}

func TestDetectionTime(t *testing.T) {
	for name, c := range map[string]struct {
		state      State
		multiplier uint8
		desiredTx  time.Duration
		want       time.Duration
		failures   uint64
	}{
		"same timers":           {Up, 3, 300 * ms, 900 * ms, 1},
		"the peer's multiplier": {Up, 5, 300 * ms, 1500 * ms, 1},
		"a slower peer":         {Up, 3, time.Second, 3 * time.Second, 1},
		"a faster peer":         {Up, 3, 10 * ms, 900 * ms, 1},
		"a session not yet up":  {Init, 3, time.Second, 3 * time.Second, 0},
	} {
		m, p := machineIn(c.state), from(Down)
		if c.state == Up {
			p.state = Up
		}
		p.multiplier, p.desiredTx = c.multiplier, c.desiredTx
		m.receive(p, epoch)
		if m.advance(epoch.Add(c.want - 1)); m.state != c.state {
			t.Errorf("%s: down before %s", name, c.want)
		}
		sent := m.advance(epoch.Add(c.want))
		if len(sent) != 1 || sent[0].state != Down || sent[0].diagnostic != diagTimeExpired ||
			sent[0].yours != 0 || sent[0].desiredTx < time.Second || m.failures != c.failures {
			t.Errorf("%s: after %s sent %+v, with %d failures", name, c.want, sent, m.failures)
		}
	}
}

func TestAPeerThatReplacesItsSessionIsNoFailure(t *testing.T) {
	m, p := machineIn(Up), from(Down)
	p.diagnostic = diagNeighborDown
	if m.receive(p, epoch); m.state != Down || m.failures != 0 {
		t.Errorf("%s, with %d failures", m.state, m.failures)
	}
}

func TestAFailureIsDatedToTheLastGoodPacket(t *testing.T) {
	later := epoch.Add(time.Hour)
	for name, fail := range map[string]func(*machine){
		"silence":   func(m *machine) { m.advance(later) },
		"told Down": func(m *machine) { m.receive(from(Down), later) },
	} {
		m := machineIn(Up)
		m.receive(from(Up), epoch)
		if fail(m); m.failures != 1 || !m.lostAfter.Equal(epoch) {
			t.Errorf("%s: %d failures, the last after %v", name, m.failures, m.lostAfter)
		}
	}
}

func TestOtherSessionsPacketsAreIgnored(t *testing.T) {
	m, p := machineIn(Up), from(Down)
	p.yours = 77
	if m.receive(p, epoch); m.state != Up {
		t.Errorf("state = %s", m.state)
	}
}

func TestTransmitInterval(t *testing.T) {
	for name, c := range map[string]struct {
		requiredRx time.Duration
		demand     bool
		want       time.Duration // zero: no periodic packets
	}{
		"ours":                  {10 * ms, false, 300 * ms},
		"the peer's":            {time.Second, false, time.Second},
		"the peer wants none":   {0, false, 0},
		"the peer is on demand": {300 * ms, true, 0},
	} {
		m, p := machineIn(Up), from(Up)
		p.requiredRx, p.demand = c.requiredRx, c.demand
		now := epoch
		for range 100 {
			m.receive(p, now)
			due, sends := m.nextPeriodic()
			if wait := due.Sub(now); sends != (c.want != 0) || sends && (wait < c.want*75/100 || wait > c.want*90/100) {
				t.Fatalf("%s: sends = %t, after %s", name, sends, wait)
			}
			now = due
			m.receive(p, now)
			m.advance(now)
		}
	}
}

func TestPollIsAnsweredAtOnce(t *testing.T) {
	m, p := machineIn(Up), from(Up)
	m.setTimers(Timers{Interval: time.Second, Multiplier: 3})
	p.poll = true
	m.receive(p, epoch)
	if sent := m.advance(epoch); len(sent) != 1 || !sent[0].final || sent[0].poll {
		t.Errorf("sent %+v", sent)
	}
}

func TestNewTimersWaitForFinal(t *testing.T) {
	for interval, meanwhile := range map[time.Duration]intervals{
		time.Second: {tx: 300 * ms, rx: time.Second},
		100 * ms:    {tx: 100 * ms, rx: 300 * ms},
	} {
		m, final := machineIn(Up), from(Up)
		m.setTimers(Timers{Interval: interval, Multiplier: 3})
		if p := m.packet(); m.effective != meanwhile || !p.poll || p.desiredTx != interval || p.requiredRx != interval {
			t.Errorf("to %s: uses %+v and sends %+v", interval, m.effective, p)
		}
		final.final = true
		if m.receive(final, epoch); m.effective != (intervals{interval, interval}) || m.packet().poll {
			t.Errorf("to %s: after Final uses %+v", interval, m.effective)
		}
	}
}

// link joins two machines. A nil end is a process that is not running.
type link struct {
	ends [2]*machine
	now  time.Time
	lose func() bool
}

func upLink(t *testing.T, a, b Timers) *link {
	t.Helper()
	l := &link{ends: [2]*machine{newMachine(ours, a), newMachine(theirs, b)}, now: epoch, lose: func() bool { return false }}
	l.run(3 * time.Second)
	l.mustHaveStayedUp(t)
	return l
}

func (l *link) run(d time.Duration) {
	for end := l.now.Add(d); l.now.Before(end); l.now = l.now.Add(5 * ms) {
		for i, m := range l.ends {
			if m == nil {
				continue
			}
			for _, p := range m.advance(l.now) {
				if other := l.ends[1-i]; other != nil && !l.lose() {
					other.receive(p, l.now)
				}
			}
		}
	}
}

func (l *link) mustHaveStayedUp(t *testing.T) {
	t.Helper()
	for i, m := range l.ends {
		if m != nil && (m.state != Up || m.failures != 0) {
			t.Fatalf("end %d is %s after %d failures", i, m.state, m.failures)
		}
	}
}

func TestChangingTimersNeverFailsASession(t *testing.T) {
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		timers := func() Timers {
			return Timers{Interval: time.Duration(50+random.IntN(950)) * ms, Multiplier: uint8(2 + random.IntN(4))}
		}
		l := upLink(t, timers(), timers())
		for range 20 {
			l.ends[random.IntN(2)].setTimers(timers())
			l.run(time.Duration(random.IntN(3000)) * ms)
			l.mustHaveStayedUp(t)
		}
	}
}

func TestSessionRecoversFromAnyLoss(t *testing.T) {
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		l := upLink(t, usual, usual)
		l.lose = func() bool { return random.IntN(3) != 0 }
		l.run(20 * time.Second)
		l.lose = func() bool { return false }
		l.run(5 * time.Second)
		if a, b := l.ends[0], l.ends[1]; a.state != Up || b.state != Up || a.failures == 0 {
			t.Fatalf("seed %d: %s and %s, after %d failures", seed, a.state, b.state, a.failures)
		}
	}
}

func TestSuspendedSession(t *testing.T) {
	const grace = 2 * time.Minute
	suspended := func(t *testing.T) *link {
		l := upLink(t, usual, usual)
		l.ends[1].receive(l.ends[0].farewell(grace), l.now)
		l.ends[0] = nil
		l.run(grace - time.Second)
		l.mustHaveStayedUp(t)
		return l
	}
	t.Run("is resumed, with the usual detection time", func(t *testing.T) {
		l := suspended(t)
		l.ends[0] = newMachine(99, usual)
		l.ends[0].awaitResume(l.now)
		l.run(5 * time.Second)
		l.mustHaveStayedUp(t)
		l.ends[0] = nil
		if l.run(time.Second); l.ends[1].failures != 1 {
			t.Error("the peer missed a failure")
		}
	})
	t.Run("ends on time after a short grace, whichever end is slower", func(t *testing.T) {
		slow := Timers{Interval: 700 * time.Millisecond, Multiplier: 3}
		for _, timers := range [][2]Timers{{usual, usual}, {usual, slow}, {slow, usual}} {
			l := upLink(t, timers[0], timers[1])
			l.ends[1].receive(l.ends[0].farewell(5*time.Second), l.now)
			l.ends[0] = nil
			l.run(4900 * time.Millisecond)
			l.mustHaveStayedUp(t)
			if l.run(110 * time.Millisecond); l.ends[1].failures != 1 {
				t.Errorf("with %v the peer still holds the session", timers)
			}
		}
	})
	t.Run("fails when nobody returns", func(t *testing.T) {
		l := suspended(t)
		if l.run(2 * time.Second); l.ends[1].failures != 1 {
			t.Error("the peer still holds the session")
		}
	})
	t.Run("is waited for only so long", func(t *testing.T) {
		m := newMachine(ours, usual)
		m.awaitResume(epoch)
		deadline, _ := m.deadline()
		if early, late := m.advance(deadline.Add(-1)), m.advance(deadline); len(early) != 0 || len(late) != 1 {
			t.Errorf("sent %v, then %v", early, late)
		}
	})
}
