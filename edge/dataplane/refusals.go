package dataplane

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/edgelb/edgelb/edge/cadence"
	"github.com/edgelb/edgelb/edge/plan"
)

const (
	// searchTime ends a search that has found something, so that other changes go on. The next one continues.
	searchTime   = 2 * time.Second
	trialTimeout = 45 * time.Second
	// maxTrialWait is the longest rest between two trials of the same refused rules.
	maxTrialWait = 2 * time.Minute
)

// refusals keeps the services whose rules the kernel refuses from failing every write.
type refusals struct {
	frontends frontends
	retries   map[plan.ServiceAddress]retry
	// blameless is set once the kernel has taken all of the plan on trial, though the write fails.
	blameless bool
}

type retry struct {
	wait time.Duration
	at   time.Time
}

// holdBack takes the refused addresses' frontends out of a change. Those that have changed are tried again at once.
func (r *refusals) holdBack(changes frontends) {
	for key, frontend := range changes {
		if old := r.frontends[key]; old != nil {
			r.retries[useOf(old)] = retry{wait: r.retries[useOf(old)].wait}
			delete(r.frontends, key)
		}
		if frontend == nil {
			continue
		}
		if last, refused := r.retries[useOf(frontend)]; refused {
			r.retries[useOf(frontend)], r.frontends[key], changes[key] = retry{wait: last.wait}, frontend, nil
		}
	}
}

func (w *ruleWriter) try(ctx context.Context, some frontends) error {
	return w.Backend.Try(ctx, &plan.Rules{Host: w.given.Host, Frontends: some})
}

// findRefused follows a failed write. It looks first among the services that have just changed.
func (w *ruleWriter) findRefused(ctx context.Context, change plan.RulesChange) {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	if w.refused.blameless && !change.Host && len(change.Frontends) == 0 || w.try(ctx, nil) != nil {
		return // no service is to blame
	}
	s := search{ruleWriter: w, all: map[plan.ServiceAddress]frontends{}, until: time.Now().Add(searchTime)}
	for key, frontend := range w.given.Frontends {
		use := useOf(frontend)
		if s.all[use] == nil {
			s.all[use] = frontends{}
		}
		s.all[use][key] = frontend
	}
	changed := map[plan.ServiceAddress]bool{}
	for _, c := range change.Frontends {
		if c.New != nil {
			changed[useOf(c.New)] = true
		}
	}
	w.refused.blameless = true
	if s.among(ctx, slices.Collect(maps.Keys(changed))); !s.found && len(changed) < len(s.all) {
		s.among(ctx, slices.Collect(maps.Keys(s.all)))
	}
	if s.found {
		w.retryAt, w.retryWait = time.Time{}, 0
	}
}

// search halves a set of addresses until it has those that the kernel refuses.
type search struct {
	*ruleWriter
	all   map[plan.ServiceAddress]frontends
	until time.Time
	found bool
}

func (s *search) among(ctx context.Context, suspects []plan.ServiceAddress) {
	if len(suspects) == 0 || ctx.Err() != nil || s.found && time.Now().After(s.until) {
		return
	}
	together := frontends{}
	for _, use := range suspects {
		maps.Copy(together, s.all[use])
	}
	err := s.try(ctx, together)
	if err == nil {
		return
	}
	s.refused.blameless = false
	switch stated := s.Backend.Capabilities(); {
	case len(stated.Lacks.Features) > len(s.Facts().Capabilities.Lacks.Features):
		s.learn(func(facts *Facts) { facts.Capabilities = stated })
		s.found, s.until = true, time.Time{}
	case len(suspects) > 1:
		s.among(ctx, suspects[:len(suspects)/2])
		s.among(ctx, suspects[len(suspects)/2:])
	case s.try(ctx, nil) != nil:
		s.until = time.Time{} // all writes have begun to fail
	case s.try(ctx, together) != nil:
		s.Log.Error("the kernel refuses a service's rules; going on without them", "service", suspects[0].Owner, "address", suspects[0].Address, "error", err)
		s.setRefused(suspects[0], err, cadence.Tick)
		maps.Copy(s.refused.frontends, together)
		without(s.given.Frontends, together)
		s.found = true
	}
}

// setRefused takes a nil cause for an address that is refused no longer.
func (w *ruleWriter) setRefused(use plan.ServiceAddress, cause error, wait time.Duration) {
	refused := map[plan.ServiceAddress]string{}
	maps.Copy(refused, w.Facts().Refused)
	delete(refused, use)
	delete(w.refused.retries, use)
	if cause != nil {
		// nft gives its verdict, the rule, and a line that points into it.
		verdict, _, _ := strings.Cut(cause.Error(), "^")
		refused[use], w.refused.retries[use] = cmp.Or(strings.Join(strings.Fields(verdict), " "), "no reason given"), retry{wait, time.Now().Add(wait)}
	}
	w.learn(func(facts *Facts) { facts.Refused = refused })
}

// retryRefused makes one trial: of an address whose rules have changed, or whose rest is over.
func (w *ruleWriter) retryRefused(ctx context.Context, now time.Time) {
	for use, last := range w.refused.retries {
		if now.Before(last.at) {
			continue
		}
		ctx, cancel := context.WithTimeout(ctx, trialTimeout)
		defer cancel()
		wanted := maps.Clone(w.refused.frontends)
		maps.DeleteFunc(wanted, func(_ plan.FrontendKey, frontend *plan.Frontend) bool { return useOf(frontend) != use })
		if err := w.try(ctx, wanted); err != nil && len(wanted) > 0 {
			w.setRefused(use, err, min(2*last.wait, maxTrialWait))
		} else {
			w.setRefused(use, nil, 0)
			without(w.refused.frontends, wanted)
			w.backlog.add(wanted, w.given.Frontends, w.latest.Generation, time.Time{})
		}
		w.loop.Wake()
		return
	}
}
