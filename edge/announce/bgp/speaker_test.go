package bgp

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	wire "github.com/osrg/gobgp/v3/pkg/packet/bgp"

	"github.com/edgelb/edgelb/edge/announce/bfd"
	"github.com/edgelb/edgelb/edge/model"
)

func TestBadRouterShowsInStatus(t *testing.T) {
	open, keepalive := encode(routerOpen(65000)), encode(wire.NewBGPKeepAliveMessage())
	notification := func(code, subcode uint8, data string) []byte {
		return encode(wire.NewBGPNotificationMessage(code, subcode, []byte(data)))
	}
	for name, c := range map[string]struct {
		sends [][]byte
		told  [2]uint8
		want  string
	}{
		"another protocol":      {[][]byte{[]byte("SSH-2.0-OpenSSH_9.2p1 Debian\r\n")}, [2]uint8{1, 1}, "data that is not BGP"},
		"long keepalive":        {[][]byte{frame(wire.BGP_MSG_KEEPALIVE, 0)}, [2]uint8{1, 2}, "impossible length"},
		"oversized message":     {[][]byte{frame(wire.BGP_MSG_UPDATE, make([]byte, 5000)...)}, [2]uint8{1, 2}, "impossible length"},
		"unknown type":          {[][]byte{frame(99)}, [2]uint8{1, 3}, "unknown type"},
		"truncated parameters":  {[][]byte{frame(wire.BGP_MSG_OPEN, 4, 0xfd, 0xe8, 0, 90, 1, 1, 1, 1, 50)}, [2]uint8{2, 0}, "parameters do not fit"},
		"hold time of a second": {[][]byte{frame(wire.BGP_MSG_OPEN, 4, 0xfd, 0xe8, 0, 1, 1, 1, 1, 1, 0)}, [2]uint8{2, 6}, "hold time"},
		"keepalive before open": {[][]byte{keepalive}, [2]uint8{5, 1}, "out of turn"},
		"second open":           {[][]byte{open, keepalive, open}, [2]uint8{5, 3}, "out of turn"},
		"overlong attributes":   {[][]byte{open, keepalive, frame(wire.BGP_MSG_UPDATE, 0, 0, 9, 9)}, [2]uint8{3, 1}, "do not fit"},
		"other AS":              {[][]byte{encode(routerOpen(4200000000))}, [2]uint8{2, 2}, "the router is in AS 4200000000"},
		"refuses our AS":        {[][]byte{open, notification(2, 2, "")}, [2]uint8{}, "does not expect AS 65010"},
		"shutdown message":      {[][]byte{open, keepalive, notification(6, 2, "\x05a\nb\x1bc")}, [2]uint8{}, `"a\nb\x1bc"`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newScriptedRouter(t)
			r.apply()
			r.accept()
			r.write(c.sends...)
			if told := r.lastWords(); told != c.told {
				t.Errorf("the router was told %v, want %v", told, c.told)
			}
			r.await(Connecting, c.want)
			r.establish()
			if status := r.await(Established, ""); status.LastError != "" || len(status.Routes) != 1 {
				t.Errorf("after recovery: %+v", status)
			}
		})
	}
}

func TestStatusStandsStillWhileFailing(t *testing.T) {
	t.Parallel()
	r := newScriptedRouter(t)
	r.apply()
	refuse := func() {
		r.write(encode(routerOpen(65001)))
		r.lastWords()
	}
	r.accept()
	refuse()
	// The next connection proves that the last failure has been reported.
	r.accept()
	changes := r.changes.Load()
	r.accept()
	refuse()
	r.apply()
	r.accept()
	if more := r.changes.Load() - changes; more != 0 {
		t.Errorf("the status changed %d more times", more)
	}
	r.await(Connecting, "AS 65001")
}

func TestRoutersUpdatesAreNotDecoded(t *testing.T) {
	t.Parallel()
	r := newScriptedRouter(t)
	r.apply()
	r.establish()
	r.write(frame(wire.BGP_MSG_UPDATE, 0, 0, 0, 4, 0x40, 3, 1, 0xff, 200),
		encode(wire.NewBGPRouteRefreshMessage(wire.AFI_IP, 0, wire.SAFI_UNICAST)))
	if update := r.readUpdate(); fmt.Sprint(update.NLRI) != "[203.0.113.1/32]" {
		t.Errorf("a route refresh brought %v", update.NLRI)
	}
}

func TestHoldTimer(t *testing.T) {
	t.Parallel()
	r := newScriptedRouter(t)
	r.session.HoldTime = 3 * time.Second
	r.apply()
	r.establish()
	if message := r.read(); message.Header.Type != wire.BGP_MSG_KEEPALIVE {
		t.Errorf("got a message of type %d, want a keepalive", message.Header.Type)
	}
	if told := r.lastWords(); told[0] != wire.BGP_ERROR_HOLD_TIMER_EXPIRED {
		t.Errorf("the router was told %v", told)
	}
	r.await(Connecting, "sent nothing for 3s")
}

func TestHowSessionsEnd(t *testing.T) {
	exit := func(r *scriptedRouter) { go r.speaker.Close(false) }
	edit := func(change func(*model.Session)) func(*scriptedRouter) {
		return func(r *scriptedRouter) { change(&r.session); r.apply() }
	}
	for name, c := range map[string]struct {
		ours, theirs bool
		act          func(*scriptedRouter)
		want         [2]uint8
	}{
		"exit with graceful restart":   {true, true, exit, [2]uint8{}},
		"exit, the router lacks it":    {true, false, exit, [2]uint8{6, 2}},
		"exit, only the router has it": {false, true, exit, [2]uint8{6, 2}},
		"peer removed":                 {true, true, func(r *scriptedRouter) { r.speaker.Set(Desired{}) }, [2]uint8{6, 3}},
		"key missing":                  {true, true, edit(func(s *model.Session) { s.Blocked = errors.New("no key") }), [2]uint8{6, 6}},
		"new ASN":                      {true, true, edit(func(s *model.Session) { s.LocalASN++ }), [2]uint8{6, 6}},
		"new hold time":                {true, true, edit(func(s *model.Session) { s.HoldTime = time.Minute }), [2]uint8{}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newScriptedRouter(t)
			if c.ours {
				r.session.RestartTime = time.Minute
			}
			r.apply()
			if c.theirs {
				r.establish(wire.NewCapGracefulRestart(false, false, 120, nil))
			} else {
				r.establish()
			}
			c.act(r)
			if told := r.lastWords(); told != c.want {
				t.Errorf("the router was told %v, want %v", told, c.want)
			}
		})
	}
}

func TestForwardingIsClaimedOnlyWhenTrue(t *testing.T) {
	t.Parallel()
	bits := func(open *wire.BGPOpen) (restarting, forwarding bool) {
		for _, capability := range capabilitiesOf(open) {
			if c, ok := capability.(*wire.CapGracefulRestart); ok {
				return c.Flags&0x08 != 0, c.Tuples[0].Flags&0x80 != 0
			}
		}
		t.Fatal("no graceful restart capability")
		return false, false
	}
	for _, preserved := range []bool{false, true} {
		r := newScriptedRouter(t)
		r.session.RestartTime = time.Minute
		r.speaker.Set(Desired{ForwardingPreserved: preserved, Sessions: []model.Session{r.session}})
		if restarting, forwarding := bits(r.establish()); restarting != preserved || forwarding != preserved {
			t.Errorf("preserved = %t: the first OPEN has R = %t, F = %t", preserved, restarting, forwarding)
		}
		if restarting, forwarding := bits(r.establish()); restarting || !forwarding {
			t.Errorf("preserved = %t: a later OPEN has R = %t, F = %t", preserved, restarting, forwarding)
		}
	}
}

func TestEndOfRIBWaitsForCompleteRoutes(t *testing.T) {
	t.Parallel()
	resume := func(t *testing.T, restartTime time.Duration) *scriptedRouter {
		t.Parallel()
		r := newScriptedRouter(t)
		r.session.RestartTime, r.session.BFD = restartTime, &model.BFD{Interval: time.Second, Multiplier: 3}
		withoutBFD := model.Session{SessionConfig: r.session.SessionConfig}
		withoutBFD.Name, withoutBFD.BFD = "without-bfd", nil
		r.speaker.Set(Desired{Incomplete: true, ForwardingPreserved: true, Sessions: []model.Session{{SessionConfig: r.session.SessionConfig}, withoutBFD}})
		r.accept()
		r.write(encode(routerOpen(65000, wire.NewCapGracefulRestart(false, false, 120, nil))), encode(wire.NewBGPKeepAliveMessage()))
		r.await(Established, "")
		if status := r.speaker.Status(); len(status) != 1 {
			t.Errorf("a session that has the whole restart time did not wait: %+v", status)
		}
		return r
	}
	isEnd := func(update *wire.BGPUpdate) bool { end, _ := update.IsEndOfRib(); return end }

	t.Run("it follows the routes", func(t *testing.T) {
		r := resume(t, time.Hour)
		if r.apply(); isEnd(r.readUpdate()) || !isEnd(r.readUpdate()) {
			t.Error("want the route, and then End-of-RIB")
		}
	})
	t.Run("there are no routes", func(t *testing.T) {
		r := resume(t, time.Hour)
		r.session.Routes = nil
		if r.apply(); !isEnd(r.readUpdate()) {
			t.Error("want End-of-RIB")
		}
	})
	t.Run("the routes never come", func(t *testing.T) {
		const restartTime = coveredRestart + time.Second
		r := resume(t, restartTime)
		if !isEnd(r.readUpdate()) {
			t.Error("want End-of-RIB")
		}
		if waited := time.Since(r.await(Established, "").Since); waited < restartTime {
			t.Errorf("End-of-RIB came after %v, want %v", waited, restartTime)
		}
	})
}

func TestSessionsThatCannotBeTried(t *testing.T) {
	t.Parallel()
	for want, change := range map[string]func(*model.Session){
		"Secret rack is missing":           func(s *model.Session) { s.Blocked = errors.New("Secret rack is missing") },
		"longer than 80 bytes":             func(s *model.Session) { s.Password = strings.Repeat("k", 81) },
		`no interface "eth7"`:              func(s *model.Session) { s.SourceInterface = "eth7" },
		"no route to 192.0.2.1":            func(s *model.Session) { s.Address = netip.MustParseAddr("192.0.2.1") },
		"needs a sourceInterface":          func(s *model.Session) { s.Address = netip.MustParseAddr("fe80::1") },
		"node has no IPv6 default gateway": func(s *model.Session) { s.Gateway = &model.Gateway{Family: model.IPv6} },
	} {
		r := newScriptedRouter(t)
		usable := r.session
		change(&r.session)
		r.apply()
		r.await(Idle, want)
		r.session = usable
		r.apply()
		r.establish()
	}
}

func TestTwoPeersForOneRouter(t *testing.T) {
	t.Parallel()
	r := newScriptedRouter(t)
	r.apply()
	r.establish()
	twin := r.session
	twin.Name = "twin"
	r.speaker.Set(Desired{Sessions: []model.Session{r.session, twin}})
	r.await(Idle, "EdgePeer rack already has the session")
	r.speaker.Set(Desired{Sessions: []model.Session{twin}})
	r.establish()
}

// This runs alone, since other tests take the port too.
func TestBFDPortStaysWithTheDaemonThatHadIt(t *testing.T) {
	other, err := net.ListenUDP("udp4", &net.UDPAddr{Port: bfd.Port})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = other.Close() }()
	r := newScriptedRouter(t)
	r.session.BFD = &model.BFD{Interval: time.Second, Multiplier: 3}
	r.apply()
	r.establish()
	if status := r.await(Established, "another program holds UDP port 3784"); status.BFD != "Down" {
		t.Errorf("BFD is %q", status.BFD)
	}

	// While the daemon restarts, a new BGP session makes the peer look at BFD again.
	_ = other.Close()
	r.establish()
	if other, err = net.ListenUDP("udp4", &net.UDPAddr{Port: bfd.Port}); err != nil {
		t.Fatalf("the daemon cannot start again: %v", err)
	}
	_ = other.Close()

	timers := r.session.BFD
	r.session.BFD = nil
	r.apply()
	r.awaitStatus("no BFD", func(s SessionStatus) bool { return s.BFD == "" })
	r.session.BFD = timers
	r.apply()
	// On the loopback device the session hears itself.
	r.awaitStatus("BFD up", func(s SessionStatus) bool { return s.BFD == "Up" && s.LastError == "" })
}

func TestAFamilyIsMissedOnlyIfNoSessionCarriesIt(t *testing.T) {
	sessions := []SessionStatus{
		{State: Established, Routes: []netip.Prefix{netip.MustParsePrefix("203.0.113.1/32")}},
		{State: Established, Routes: []netip.Prefix{netip.MustParsePrefix("2001:db8::1/128")}},
	}
	shortfalls := []shortfall{{v6: "no IPv6"}, {v4: "no IPv4"}}
	if addShortfalls(sessions, shortfalls); sessions[0].LastError+sessions[1].LastError != "" {
		t.Errorf("a session for each family: %+v", sessions)
	}
	if addShortfalls(sessions[:1], shortfalls[:1]); sessions[0].LastError != "no IPv6" {
		t.Errorf("one session: %+v", sessions[0])
	}
}

func TestRouterIDs(t *testing.T) {
	v4, v6 := netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("fd00::1")
	if id := routerID("edge", []netip.Addr{v6, v4}); id != v4 {
		t.Errorf("a dual-stack node has id %s", id)
	}
	seen := map[netip.Addr]bool{}
	for i := range 1000 {
		name := model.NodeName(fmt.Sprint("edge", i))
		id := routerID(name, []netip.Addr{v6})
		if seen[id] || !id.Is4() || id.As4()[0] == 0 || id.As4()[0] > 126 || id != routerID(name, nil) {
			t.Fatalf("%s has id %s", name, id)
		}
		seen[id] = true
	}
}

func FuzzReadMessage(f *testing.F) {
	t := target{path: path{router: netip.MustParseAddr("fd00::1")}, asn: 65000, localASN: 65000, restartTime: time.Minute}
	id := netip.MustParseAddr("10.0.0.1")
	f.Add(uint8(wire.BGP_MSG_OPEN), encode(greeting{id: id.Next()}.open(t))[wire.BGP_HEADER_LENGTH:])
	f.Add(uint8(wire.BGP_MSG_OPEN), append([]byte{4, 0xfd, 0xe8, 0, 9, 192, 0, 2, 1}, extendedFormat(usedCapabilities)...))
	f.Add(uint8(wire.BGP_MSG_UPDATE), []byte{0, 0, 0, 0})
	f.Add(uint8(wire.BGP_MSG_NOTIFICATION), []byte{6, 2, 2, 'h', 'i'})
	f.Add(uint8(wire.BGP_MSG_ROUTE_REFRESH), []byte{0, 1, 0, 1})
	f.Fuzz(func(test *testing.T, messageType uint8, body []byte) {
		message, err := readMessage(bytes.NewReader(frame(messageType, body...)))
		if err == nil {
			switch body := message.Body.(type) {
			case *wire.BGPOpen:
				_, err = agree(t, id, body)
			case *wire.BGPNotification:
				err = (*notified)(body)
			}
		}
		if err != nil && (!isProtocolError(err) || strings.ContainsAny(explain(err, t).Error(), "\n\x1b")) {
			test.Fatalf("got %q", err)
		}
	})
}
