package dataplane

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/edgelb/edgelb/edge/model"
)

// Counters count a frontend's traffic since its rules were made.
type Counters struct {
	Connections            uint64
	PacketsIn, BytesIn     uint64
	PacketsOut, BytesOut   uint64
	RateDrops, ExcessDrops uint64
	DeniedDrops            uint64
}

// Traffic adds up the counters of a service's frontends.
type Traffic struct {
	Counters
	// These say which counters mean anything. Answering is true where a Direct service's replies leave.
	Announced, Answering, Limited, Denying bool
	// OnlyUDP says that the service need not answer.
	OnlyUDP bool
	// Restricted says that it has source ranges. On nftables, what they drop is in PacketsIn.
	Restricted bool
}

// Traffic waits for the write in progress, but no write waits for it.
func (s *Stack) Traffic(ctx context.Context) (map[model.Owner]Traffic, error) {
	select {
	case s.rules.busy <- struct{}{}:
	case <-ctx.Done():
		return nil, fmt.Errorf("wait for a write to end: %w", ctx.Err())
	}
	measured := frontends{}
	for key, frontend := range s.rules.given.Frontends {
		if frontend.Measured() {
			measured[key] = frontend
		}
	}
	<-s.rules.busy
	if len(measured) == 0 {
		return nil, nil
	}
	counters, err := s.Backend.Counters(ctx, slices.Collect(maps.Keys(measured)))
	traffic := map[model.Owner]Traffic{}
	for key, c := range counters {
		if frontend := measured[key]; frontend != nil {
			t, known := traffic[frontend.Owner]
			t.OnlyUDP = (t.OnlyUDP || !known) && frontend.Protocol == model.UDP
			t.Answering, t.Denying = t.Answering || frontend.FromEdge != nil, t.Denying || len(frontend.Denied) > 0
			t.Restricted = t.Restricted || frontend.Restricted
			t.DeniedDrops += c.DeniedDrops
			t.Announced, t.Limited = t.Announced || frontend.Announced, t.Limited || frontend.Limits != model.Limits{}
			t.Connections += c.Connections
			t.PacketsIn, t.BytesIn = t.PacketsIn+c.PacketsIn, t.BytesIn+c.BytesIn
			t.PacketsOut, t.BytesOut = t.PacketsOut+c.PacketsOut, t.BytesOut+c.BytesOut
			t.RateDrops, t.ExcessDrops = t.RateDrops+c.RateDrops, t.ExcessDrops+c.ExcessDrops
			traffic[frontend.Owner] = t
		}
	}
	return traffic, err
}
