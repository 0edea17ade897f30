package health

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/edgelb/edgelb/edge/model"
)

func serve(t *testing.T, handler http.HandlerFunc) (*httptest.Server, netip.AddrPort) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server, netip.MustParseAddrPort(server.Listener.Addr().String())
}

func ofOneService(checks ...model.Check) map[model.Owner][]model.Check {
	return map[model.Owner][]model.Check{{}: checks}
}

func startChecker(t *testing.T, checks ...model.Check) *Checker {
	c := NewChecker(quiet, func() {})
	t.Cleanup(c.Close)
	c.Set(ofOneService(checks...))
	return c
}

func TestScheduleFitsThePromise(t *testing.T) {
	for threshold := 1; threshold <= 10; threshold++ {
		check := model.Check{Interval: time.Second, FailureThreshold: threshold}
		period, timeout := schedule(check)
		worst, promise := period+time.Duration(threshold)*timeout, time.Duration(threshold)*check.Interval
		if worst >= promise || timeout < check.Interval*2/5 || timeout > period {
			t.Errorf("threshold %d: period %v and timeout %v take %v of %v", threshold, period, timeout, worst, promise)
		}
	}
}

func TestChecksFollowTheEndpoint(t *testing.T) {
	t.Parallel()
	const frozen = 0
	var status atomic.Int32
	status.Store(http.StatusOK)
	server, target := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if code := int(status.Load()); code == frozen {
			<-r.Context().Done()
		} else {
			w.WriteHeader(code)
		}
	})
	overTCP := model.Check{Target: target, Interval: 200 * time.Millisecond, FailureThreshold: 2}
	overHTTP := overTCP
	overHTTP.HTTPPath = "/healthz?deep=1"
	c := startChecker(t, overTCP, overHTTP)

	for _, code := range []int32{http.StatusServiceUnavailable, http.StatusNoContent, frozen, http.StatusOK} {
		status.Store(code)
		eventually(t, fmt.Sprint("the checks follow status ", code), func() bool {
			failing := c.Failing()
			return !failing[overTCP] && failing[overHTTP] == (code == frozen || code >= http.StatusBadRequest)
		})
	}
	server.Close()
	eventually(t, "both checks fail", func() bool { return len(c.Failing()) == 2 })
	if c.Set(ofOneService(overTCP)); len(c.Failing()) != 1 || !c.Failing()[overTCP] {
		t.Errorf("after a check was removed, failing are %v", c.Failing())
	}
}

func TestChecksGoOnlyToTheirEndpoint(t *testing.T) {
	t.Parallel()
	other, otherAddress := serve(t, func(_ http.ResponseWriter, r *http.Request) { t.Errorf("another server got %s", r.URL) })
	var requests atomic.Int32
	_, target := serve(t, func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		http.Redirect(w, r, other.URL, http.StatusFound)
	})
	var checks []model.Check
	for _, path := range []string{"/", "//" + otherAddress.String() + "/", other.URL} {
		checks = append(checks, model.Check{Target: target, HTTPPath: path, Interval: 200 * time.Millisecond, FailureThreshold: 3})
	}
	c := startChecker(t, checks...)
	eventually(t, "the checks have run and pass", func() bool { return requests.Load() > 12 && len(c.Failing()) == 0 })
}

func TestFrozenEndpointsLeaveRoomForOthers(t *testing.T) {
	t.Parallel()
	_, frozen := serve(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	var answered atomic.Int32
	_, healthy := serve(t, func(http.ResponseWriter, *http.Request) { answered.Add(1) })
	c := startChecker(t)
	c.node = &lanes{passing: newLane(8, 1000), suspect: newLane(8, 1000), failing: newLane(1, 1000)}
	checks := []model.Check{{Target: healthy, HTTPPath: "/", Interval: 100 * time.Millisecond, FailureThreshold: 5}}
	for i := range 30 {
		checks = append(checks, model.Check{Target: frozen, HTTPPath: fmt.Sprint("/", i), Interval: time.Second, FailureThreshold: 1})
	}
	c.Set(ofOneService(checks...))
	eventually(t, "the frozen endpoints are out", func() bool { return len(c.Failing()) == 30 })

	// Behind them, each of these would take 13 s.
	before := answered.Load()
	eventually(t, "the healthy one is still checked", func() bool { return answered.Load() >= before+5 })
}

func TestOneServicesChecksDoNotQueueBeforeAnothers(t *testing.T) {
	t.Parallel()
	_, frozen := serve(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	var answered atomic.Int32
	_, healthy := serve(t, func(http.ResponseWriter, *http.Request) { answered.Add(1) })
	large, small := model.Owner{ObjectName: model.ObjectName{Name: "large"}}, model.Owner{ObjectName: model.ObjectName{Name: "small"}}
	checks := map[model.Owner][]model.Check{small: {{Target: healthy, HTTPPath: "/", Interval: 100 * time.Millisecond, FailureThreshold: 100}}}
	for i := range 100 {
		checks[large] = append(checks[large], model.Check{Target: frozen, HTTPPath: fmt.Sprint("/", i), Interval: time.Second, FailureThreshold: 100})
	}
	narrow := func(slots int) *lanes {
		return &lanes{newLane(slots, 1000), newLane(slots, 1000), newLane(slots, 1000)}
	}
	c := startChecker(t)
	c.node, c.services[large] = narrow(2), narrow(1)
	c.Set(checks)

	// In one queue with the frozen ones, a check would wait for 40 s.
	eventually(t, "the small service is checked", func() bool { return answered.Load() >= 15 })
}

func TestHTTPAnswers(t *testing.T) {
	t.Parallel()
	for answer, passes := range map[string]bool{
		"HTTP/1.0 200 OK\r\n\r\n":                                                      true,
		"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nnever whole":                    true,
		"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\n\r\n":                      true,
		"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 500 Broken\r\n\r\n":                  false,
		"HTTP/1.1 200 OK\r\nLong: " + strings.Repeat("x", maxHeaderBytes) + "\r\n\r\n": false,
		"SSH-2.0\r\n": false,
	} {
		_, target := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			conn, _, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			_, _ = io.WriteString(conn, answer)
			_, _ = io.Copy(io.Discard, conn)
		})
		a := attempter{Check: model.Check{Target: target, HTTPPath: "/"}}
		if err := a.try(t.Context(), time.Minute); (err == nil) != passes {
			t.Errorf("%.60q: got error %v", answer, err)
		}
	}
}

func TestACheckLeavesASourcePortThatIsTaken(t *testing.T) {
	t.Parallel()
	_, target := serve(t, func(http.ResponseWriter, *http.Request) {})
	a := attempter{Check: model.Check{Target: target}, sourcePort: int(target.Port())}
	if err := a.try(t.Context(), time.Minute); err != nil || a.sourcePort == int(target.Port()) {
		t.Errorf("error %v, from port %d", err, a.sourcePort)
	}
}
