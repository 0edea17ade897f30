package health

import (
	"context"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/edgelb/edgelb/edge/model"
)

// Checker runs active health checks. Where there are more than its bounds on
// rate and concurrency allow, checks come later; they never fail for that.
type Checker struct {
	log     *slog.Logger
	changed func()
	// A check passes its service's lanes and then the node's, which are twice as wide.
	// One service's checks so queue behind each other, and not before those of the rest.
	node    *lanes
	running sync.WaitGroup

	mu       sync.Mutex
	services map[model.Owner]*lanes
	watches  map[model.Check]*watch

	// failedMu is apart, so that Failing never waits for Set.
	failedMu sync.Mutex
	failed   map[model.Check]bool
}

// watch is one check. Between attempts it is a timer, since thousands of goroutines would take far more memory.
type watch struct {
	attempter
	cancel   context.CancelFunc
	service  atomic.Pointer[lanes]
	failures int
	// These are under Checker.mu. wanted is used by Set alone.
	timer  *time.Timer
	wanted bool
}

// NewChecker returns a checker with no checks. It calls changed, which must
// not block, whenever a check starts or stops failing.
func NewChecker(log *slog.Logger, changed func()) *Checker {
	return &Checker{
		log: log, changed: changed, node: newLanes(2),
		services: map[model.Owner]*lanes{}, watches: map[model.Check]*watch{}, failed: map[model.Check]bool{},
	}
}

// Set replaces the checks. A new one starts as passing. One that
// several services ask for is made once, as the smallest service's.
func (c *Checker) Set(checks map[model.Owner][]model.Check) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.services, func(owner model.Owner, _ *lanes) bool { return checks[owner] == nil })
	for _, owner := range slices.SortedFunc(maps.Keys(checks), func(a, b model.Owner) int { return len(checks[b]) - len(checks[a]) }) {
		if c.services[owner] == nil {
			c.services[owner] = newLanes(1)
		}
		service := c.services[owner]
		for _, check := range checks[owner] {
			w := c.watches[check]
			if w == nil {
				w = c.start(check, service)
			}
			w.service.Store(service)
			w.wanted = true
		}
	}
	for check, w := range c.watches {
		if !w.wanted {
			if w.cancel(); w.timer.Stop() {
				c.running.Done()
			}
			delete(c.watches, check)
			c.setFailed(check, false)
		}
		w.wanted = false
	}
}

func (c *Checker) start(check model.Check, service *lanes) *watch {
	ctx, cancel := context.WithCancel(context.Background())
	w := &watch{attempter: attempter{Check: check}, cancel: cancel}
	w.service.Store(service)
	c.watches[check] = w
	c.running.Add(1)
	w.timer = time.AfterFunc(rand.N(check.Period()+1), func() { c.attempt(ctx, w) })
	return w
}

// Failing returns the checks that have reached their failure threshold.
func (c *Checker) Failing() map[model.Check]bool {
	c.failedMu.Lock()
	defer c.failedMu.Unlock()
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
	period = check.Period()
	return period, (check.Interval - period/time.Duration(threshold)) * 9 / 10
}

func (c *Checker) attempt(ctx context.Context, w *watch) {
	period, timeout := schedule(w.Check)
	threshold := max(w.FailureThreshold, 1)
	lane := passing
	if w.failures >= threshold {
		lane = failing
	} else if w.failures > 0 {
		lane = suspect
	}
	var err error
	var took time.Duration
	w.service.Load()[lane].run(ctx, func() {
		c.node[lane].run(ctx, func() {
			start := time.Now()
			err = w.try(ctx, timeout)
			took = time.Since(start)
		})
	})

	switch {
	case err == nil:
		w.failures = 0
	case isOurFault(err) || took > 2*timeout:
		// This node is short of sockets, or the agent was paused.
		c.log.Debug("health check not counted", "endpoint", w.Target, "error", err)
	default:
		w.failures = min(w.failures+1, threshold)
	}
	if w.failures > 0 && w.failures < threshold {
		period = timeout
	}
	if fails := w.failures >= threshold; c.record(ctx, w, fails, period-took) {
		c.log.Info("endpoint health changed", "endpoint", w.Target, "healthy", !fails, "error", err)
		c.changed()
	}
}

// record takes an attempt's result, and sets the timer for the next.
func (c *Checker) record(ctx context.Context, w *watch, fails bool, next time.Duration) (changed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if ctx.Err() != nil {
		c.running.Done()
		return false
	}
	w.timer.Reset(next)
	return c.setFailed(w.Check, fails)
}

func (c *Checker) setFailed(check model.Check, fails bool) (changed bool) {
	c.failedMu.Lock()
	defer c.failedMu.Unlock()
	changed = c.failed[check] != fails
	if c.failed[check] = true; !fails {
		delete(c.failed, check)
	}
	return changed
}
