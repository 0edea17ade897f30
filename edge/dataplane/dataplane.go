// Package dataplane is the seam between the agent and its two back ends.
package dataplane

import (
	"context"
	"time"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// Backend keeps the kernel's packet rules equal to a plan. Its methods are
// called from one goroutine, and never keep the Rules that they are given.
type Backend interface {
	// Sync compares the kernel with rules and changes what differs. It is the
	// first call, and the next one after any error. It reports whether it wrote.
	Sync(ctx context.Context, rules *plan.Rules) (changed bool, err error)
	// Apply makes a change, at a cost in proportion to it.
	Apply(ctx context.Context, rules *plan.Rules, change plan.RulesChange) error
	// Try returns the kernel's refusal of the rules, if any. No packet meets them.
	Try(ctx context.Context, rules *plan.Rules) error
	// Capabilities has the features that the kernel is known to lack. A refused Try may add to them.
	Capabilities() model.Capabilities
	// Drifted reports whether someone else may have altered the rules. It is
	// called every second and must be cheap.
	Drifted(ctx context.Context) (bool, error)
	// Counters returns the counters of announced and of limited frontends.
	Counters(ctx context.Context) (map[plan.FrontendKey]Counters, error)
	// Close leaves the rules in the kernel.
	Close() error
}

// Counters count a frontend's traffic since its rules were made.
type Counters struct {
	Connections            uint64
	PacketsIn, BytesIn     uint64
	PacketsOut, BytesOut   uint64
	RateDrops, ExcessDrops uint64
}

// PinLifetime is how long a pin lasts unless it is renewed.
const PinLifetime = 10 * time.Minute

// Pinner is a back end that can pin Direct flows. It is safe for concurrent use.
type Pinner interface {
	// Pin sets or renews pins for PinLifetime, replacing those that name another node.
	Pin(pins []plan.Pin) error
}
