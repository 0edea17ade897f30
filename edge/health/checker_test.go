package health

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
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

func startChecker(t *testing.T, checks ...model.Check) *Checker {
	c := NewChecker(quiet, func() {})
	t.Cleanup(c.Close)
	c.Set(checks)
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
	if c.Set([]model.Check{overTCP}); len(c.Failing()) != 1 || !c.Failing()[overTCP] {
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
	c.passing, c.suspect, c.failing = newLane(8, 1000), newLane(8, 1000), newLane(1, 1000)
	checks := []model.Check{{Target: healthy, HTTPPath: "/", Interval: 100 * time.Millisecond, FailureThreshold: 5}}
	for i := range 30 {
		checks = append(checks, model.Check{Target: frozen, HTTPPath: fmt.Sprint("/", i), Interval: time.Second, FailureThreshold: 1})
	}
	c.Set(checks)
	eventually(t, "the frozen endpoints are out", func() bool { return len(c.Failing()) == 30 })

	// Behind them, each of these would take 13 s.
	before := answered.Load()
	eventually(t, "the healthy one is still checked", func() bool { return answered.Load() >= before+5 })
}
