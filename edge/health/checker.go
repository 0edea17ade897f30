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
	failed   map[model.Check]bool
}

type watch struct {
	cancel  context.CancelFunc
	service atomic.Pointer[lanes]
	// wanted is used by Set alone.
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
			w.cancel()
			delete(c.watches, check)
			delete(c.failed, check)
		}
		w.wanted = false
	}
}

func (c *Checker) start(check model.Check, service *lanes) *watch {
	ctx, cancel := context.WithCancel(context.Background())
	w := &watch{cancel: cancel}
	w.service.Store(service)
	c.watches[check] = w
	c.running.Go(func() { c.watch(ctx, check, w) })
	return w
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
	period = check.Period()
	return period, (check.Interval - period/time.Duration(threshold)) * 9 / 10
}

func (c *Checker) watch(ctx context.Context, check model.Check, w *watch) {
	attempts := attempter{Check: check}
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
		lane := passing
		if failures >= threshold {
			lane = failing
		} else if failures > 0 {
			lane = suspect
		}
		var err error
		var took time.Duration
		w.service.Load()[lane].run(ctx, func() {
			c.node[lane].run(ctx, func() {
				// Dialling needs a deep stack, which thousands of waiting goroutines should not keep.
				var attempt sync.WaitGroup
				start := time.Now()
				attempt.Go(func() { err = attempts.try(ctx, timeout) })
				attempt.Wait()
				took = time.Since(start)
			})
		})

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

func (c *Checker) record(ctx context.Context, check model.Check, fails bool, cause error) {
	c.mu.Lock()
	changed := ctx.Err() == nil && c.failed[check] != fails
	if changed && fails {
		c.failed[check] = true
	} else if changed {
		delete(c.failed, check)
	}
	c.mu.Unlock()
	if changed {
		c.log.Info("endpoint health changed", "endpoint", check.Target, "healthy", !fails, "error", cause)
		c.changed()
	}
}
