package health

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"syscall"
	"time"

	"golang.org/x/time/rate"

	"github.com/edgelb/edgelb/edge/model"
)

// Endpoints that passed their last check have a lane of their own, so frozen
// ones, which hold a slot for a whole timeout, cannot delay them for long.
const (
	passingConcurrency, passingPerSecond = 512, 2000
	suspectConcurrency, suspectPerSecond = 512, 1000
	failingConcurrency, failingPerSecond = 128, 500
	maxHeaderBytes                       = 16 << 10
)

// Checker runs active health checks. Where there are more than its bounds on
// rate and concurrency allow, checks come later; they never fail for that.
type Checker struct {
	log                       *slog.Logger
	changed                   func()
	transport                 *http.Transport
	passing, suspect, failing *lane
	running                   sync.WaitGroup

	mu     sync.Mutex
	cancel map[model.Check]context.CancelFunc
	failed map[model.Check]bool
}

// NewChecker returns a checker with no checks. It calls changed, which must
// not block, whenever a check starts or stops failing.
func NewChecker(log *slog.Logger, changed func()) *Checker {
	return &Checker{
		log: log, changed: changed,
		// A bare transport follows no redirect, and this one uses no proxy.
		transport: &http.Transport{DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: maxHeaderBytes, DialContext: dialUntilDeadline},
		passing:   newLane(passingConcurrency, passingPerSecond),
		suspect:   newLane(suspectConcurrency, suspectPerSecond),
		failing:   newLane(failingConcurrency, failingPerSecond),
		cancel:    map[model.Check]context.CancelFunc{},
		failed:    map[model.Check]bool{},
	}
}

// Set replaces the checks. A new one starts as passing.
func (c *Checker) Set(checks []model.Check) {
	c.mu.Lock()
	defer c.mu.Unlock()
	wanted := make(map[model.Check]bool, len(checks))
	for _, check := range checks {
		wanted[check] = true
		if c.cancel[check] == nil {
			ctx, cancel := context.WithCancel(context.Background())
			c.cancel[check] = cancel
			c.running.Go(func() { c.watch(ctx, check) })
		}
	}
	for check, cancel := range c.cancel {
		if !wanted[check] {
			cancel()
			delete(c.cancel, check)
			delete(c.failed, check)
		}
	}
}

// Failing returns the checks that have reached their failure threshold.
func (c *Checker) Failing() map[model.Check]bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.failed)
}

// Close stops all checks.
func (c *Checker) Close() {
	c.Set(nil)
	c.running.Wait()
}

// schedule fits the wait for the next check and the failures that must follow
// it into interval × threshold, with a tenth of their time to spare for the
// rules to change. Retries are one timeout apart.
func schedule(check model.Check) (period, timeout time.Duration) {
	threshold := max(check.FailureThreshold, 1)
	period = check.Interval
	if threshold == 1 {
		period /= 2
	}
	return period, (check.Interval - period/time.Duration(threshold)) * 9 / 10
}

func (c *Checker) watch(ctx context.Context, check model.Check) {
	period, timeout := schedule(check)
	threshold := max(check.FailureThreshold, 1)
	timer := time.NewTimer(rand.N(period + 1))
	defer timer.Stop()
	for failures := 0; ; {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		}
		lane := c.passing
		if failures >= threshold {
			lane = c.failing
		} else if failures > 0 {
			lane = c.suspect
		}
		if !lane.enter(ctx) {
			return
		}
		start := time.Now()
		err := c.try(ctx, check, timeout)
		took := time.Since(start)
		lane.leave()

		switch {
		case err == nil:
			failures = 0
		case isOurFault(err) || took > 2*timeout:
			// This node is short of sockets, or the agent was paused.
			c.log.Debug("health check not counted", "endpoint", check.Target, "error", err)
		default:
			failures = min(failures+1, threshold)
		}
		c.record(ctx, check, failures >= threshold, err)
		if failures > 0 && failures < threshold {
			timer.Reset(timeout - took)
		} else {
			timer.Reset(period - took)
		}
	}
}

func (c *Checker) record(ctx context.Context, check model.Check, failing bool, cause error) {
	c.mu.Lock()
	changed := ctx.Err() == nil && c.failed[check] != failing
	if changed && failing {
		c.failed[check] = true
	} else if changed {
		delete(c.failed, check)
	}
	c.mu.Unlock()
	if changed {
		c.log.Info("endpoint health changed", "endpoint", check.Target, "healthy", !failing, "error", cause)
		c.changed()
	}
}

// deadlineKey carries a check's deadline to its dial, which net/http would
// otherwise let run on after the request has timed out.
type deadlineKey struct{}

func dialUntilDeadline(ctx context.Context, network, address string) (net.Conn, error) {
	deadline, _ := ctx.Value(deadlineKey{}).(time.Time)
	return (&net.Dialer{Deadline: deadline, KeepAlive: -1}).DialContext(ctx, network, address)
}

func (c *Checker) try(ctx context.Context, check model.Check, timeout time.Duration) error {
	deadline := time.Now().Add(timeout)
	ctx, cancel := context.WithDeadline(context.WithValue(ctx, deadlineKey{}, deadline), deadline)
	defer cancel()
	if check.HTTPPath == "" {
		conn, err := dialUntilDeadline(ctx, "tcp", check.Target.String())
		if err != nil {
			return err
		}
		return conn.Close()
	}
	// The path is parsed apart from the host, so no path can change where the check goes.
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, check.HTTPPath, nil)
	if err != nil {
		return err
	}
	request.URL.Scheme, request.URL.Host, request.URL.User = "http", check.Target.String(), nil
	request.Host = request.URL.Host
	request.Header.Set("User-Agent", "edgelb-health-check")
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return err
	}
	_ = response.Body.Close()
	if response.StatusCode < http.StatusOK || response.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("HTTP status %d", response.StatusCode)
	}
	return nil
}

func isOurFault(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) ||
		errors.Is(err, syscall.EADDRNOTAVAIL) || errors.Is(err, syscall.ENOBUFS)
}

// lane bounds the rate and the concurrency of one class of checks.
type lane struct {
	slots chan struct{}
	rate  *rate.Limiter
}

func newLane(concurrency int, perSecond rate.Limit) *lane {
	return &lane{slots: make(chan struct{}, concurrency), rate: rate.NewLimiter(perSecond, concurrency)}
}

// enter waits for a turn. It returns false if ctx ends first.
func (l *lane) enter(ctx context.Context) bool {
	select {
	case l.slots <- struct{}{}:
	case <-ctx.Done():
		return false
	}
	if l.rate.Wait(ctx) != nil {
		l.leave()
		return false
	}
	return true
}

func (l *lane) leave() { <-l.slots }
