package health

import (
	"context"

	"golang.org/x/time/rate"

	"github.com/edgelb/edgelb/edge/model"
)

// standing is how an endpoint's last checks went. Each has a lane of its own, so frozen
// endpoints, which hold a slot for a whole timeout, cannot delay the passing ones for long.
type standing int

const (
	passing standing = iota
	suspect
	failing
)

type lanes [failing + 1]*lane

// newLanes returns lanes that are as wide as so many services may fill.
func newLanes(services int) *lanes {
	return &lanes{
		passing: newLane(512*services, model.MaxChecksPerSecond*services),
		suspect: newLane(512*services, model.MaxChecksPerSecond*services),
		failing: newLane(128*services, model.MaxChecksPerSecond/2*services),
	}
}

// lane bounds the rate and the concurrency of checks.
type lane struct {
	slots chan struct{}
	rate  *rate.Limiter
}

func newLane(concurrency, perSecond int) *lane {
	return &lane{slots: make(chan struct{}, concurrency), rate: rate.NewLimiter(rate.Limit(perSecond), concurrency)}
}

// run waits for a turn and calls f, unless ctx ends first.
func (l *lane) run(ctx context.Context, f func()) {
	select {
	case l.slots <- struct{}{}:
	case <-ctx.Done():
		return
	}
	if l.rate.Wait(ctx) == nil {
		f()
	}
	<-l.slots
}
