package bgp

import (
	"net"
	"net/netip"
	"testing"
	"time"

	wire "github.com/osrg/gobgp/v3/pkg/packet/bgp"
)

func TestHowLongAClashLasts(t *testing.T) {
	type events map[int]func(*clash, time.Time)
	connected, dialled := (*clash).connected, (*clash).dialled
	// Times are in seconds. The clash must end at until, or never begin if that is zero.
	for name, c := range map[string]struct {
		events events
		until  int
	}{
		"someone tests the port":          {events{0: dialled}, 0},
		"and does so again an hour later": {events{0: dialled, 3600: dialled}, 0},
		"a quick daemon":                  {events{0: dialled, 2: dialled}, 12},
		"a slow daemon":                   {events{0: dialled, 100: dialled}, 250},
		"a speaker on its way out":        {events{0: connected, 3: connected}, 13},
		"a resident daemon restarts":      {events{0: connected, 500: connected, 1000: connected}, 1180},
		"and returns late":                {events{0: connected, 500: connected, 800: dialled}, 980},
		"one that is long forgotten":      {events{0: connected, 500: connected, 2000: connected}, 2010},
	} {
		at := func(second int) time.Time { return time.Unix(int64(1e9+second), 0) }
		var seen clash
		var until int
		for second := range 4000 {
			if event := c.events[second]; event != nil {
				event(&seen, at(second))
			}
			if seen.active(at(second)) {
				until = second + 1
			}
		}
		if until != c.until {
			t.Errorf("%s: the clash lasts until %d, want %d", name, until, c.until)
		}
	}
}

func TestConnectionsThatARouterTakesForOurs(t *testing.T) {
	end := netip.MustParseAddrPort
	usual := claim{local: netip.MustParseAddr("10.0.0.2"), router: end("10.0.0.1:179")}
	otherPort := claim{local: usual.local, router: end("10.0.0.1:1179")}
	linkLocal := claim{local: netip.MustParseAddr("fe80::2%eth0"), router: end("[fe80::1%eth0]:179")}
	for _, c := range []struct {
		claim     claim
		near, far string
		want      bool
	}{
		{usual, "10.0.0.2:40000", "10.0.0.1:179", true},
		{usual, "10.0.0.2:179", "10.0.0.1:40000", true},
		{usual, "10.0.0.3:40000", "10.0.0.1:179", false},
		{usual, "10.0.0.2:179", "10.0.0.9:40000", false},
		{usual, "10.0.0.2:40000", "10.0.0.1:22", false},
		{otherPort, "10.0.0.2:40000", "10.0.0.1:1179", true},
		{otherPort, "10.0.0.2:179", "10.0.0.1:40000", false},
		{linkLocal, "[fe80::2]:40000", "[fe80::1]:179", true},
	} {
		if got := c.claim.covers(end(c.near), end(c.far)); got != c.want {
			t.Errorf("%v covers %s to %s: %t", c.claim, c.near, c.far, got)
		}
	}
}

// otherProgram connects to the router, and returns both ends.
func (r *scriptedRouter) otherProgram() (near, far net.Conn) {
	r.t.Helper()
	near, err := net.Dial("tcp", r.listener.Addr().String())
	if err == nil {
		far, err = r.listener.Accept()
	}
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return near, far
}

func TestAnotherProgramsConnectionIsLeftAlone(t *testing.T) {
	t.Parallel()
	r := newScriptedRouter(t)
	other, _ := r.otherProgram()
	began := time.Now()
	r.apply()
	r.await(Idle, "another program on this node")
	_ = other.Close()
	r.establish()
	if waited := time.Since(began); waited < minClashWait {
		t.Errorf("dialled after %s", waited)
	}
	if status := r.await(Established, ""); status.LastError != "" {
		t.Errorf("after the clash: %+v", status)
	}
}

func TestGivesWayToAProgramThatTheRouterRefuses(t *testing.T) {
	t.Parallel()
	r := newScriptedRouter(t)
	r.session.RestartTime = time.Minute
	r.apply()
	r.establish(wire.NewCapGracefulRestart(false, false, 120, nil))
	refuse := func() {
		near, far := r.otherProgram()
		_, _ = far.Close(), near.Close()
	}
	refuse()
	r.write(encode(wire.NewBGPRouteRefreshMessage(wire.AFI_IP, 0, wire.SAFI_UNICAST)))
	r.readUpdate()
	refuse()
	// Without a NOTIFICATION the router would keep the routes.
	if told := r.lastWords(); told != [2]uint8{6, 7} {
		t.Errorf("the router was told %v", told)
	}
	r.await(Idle, "another program on this node")
}

func TestOwnConnectionsAreNoClash(t *testing.T) {
	t.Parallel()
	r := newScriptedRouter(t)
	r.session.RestartTime = time.Minute
	r.apply()
	for range 3 {
		r.accept()
	}
	r.establish(wire.NewCapGracefulRestart(false, false, 120, nil))
	// The router leaves its end open, so the old agent's socket lingers.
	r.speaker.Close(false)
	r.speaker = New(r.speaker.config)
	r.apply()
	lingering := r.conn
	defer func() { _ = lingering.Close() }()
	r.conn = nil
	began := time.Now()
	r.establish()
	if waited := time.Since(began); waited >= minClashWait {
		t.Errorf("the next agent dialled after %s", waited)
	}
}
