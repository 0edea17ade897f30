package cadence

import (
	"context"
	"sync/atomic"
	"time"
)

// Tick is the pace of drift checks and timers.
const Tick = time.Second

// Loop runs a step when it is woken, and every Tick. Wakes that come during a step are merged.
type Loop struct {
	wake  chan struct{}
	began atomic.Pointer[time.Time]
}

// NewLoop returns a Loop that may be woken before it runs.
func NewLoop() *Loop { return &Loop{wake: make(chan struct{}, 1)} }

// Wake asks for a step. It never blocks.
func (l *Loop) Wake() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// Run steps until ctx ends. A step returns how long to rest, so that a storm is merged
// and a lone change waits little. It is not cut short: its context outlives ctx.
func (l *Loop) Run(ctx context.Context, step func(ctx context.Context, now time.Time, ticked bool) (rest time.Duration)) {
	const negligible = 2 * time.Millisecond
	var ticks <-chan time.Time
	for ticked := true; ctx.Err() == nil; {
		now := time.Now()
		l.began.Store(&now)
		if ticked {
			ticks = time.After(Until(now, Tick))
		}
		if rest := step(context.WithoutCancel(ctx), now, ticked); rest > negligible {
			select {
			case <-time.After(rest):
			case <-ctx.Done():
			}
		}
		select {
		case <-ticks:
			ticked = true
		case <-l.wake:
			ticked = false
		case <-ctx.Done():
		}
	}
}

// Stuck reports whether the last step began longer ago than the limit.
func (l *Loop) Stuck(limit time.Duration) bool {
	began := l.began.Load()
	return began != nil && time.Since(*began) > limit
}
