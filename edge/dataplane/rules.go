package dataplane

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/edgelb/edgelb/edge/cadence"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// sliceCost bounds how much of one service is written at a time, in endpoints
// and source ranges. Another service's change waits for one such slice at most.
const sliceCost = 1000

// frontends has nil for one to remove, where it holds changes.
type frontends = map[plan.FrontendKey]*plan.Frontend

// ruleWork is merged as it comes, so it stays bounded while a write hangs.
type ruleWork struct {
	latest    Update
	host      *plan.Host
	frontends frontends
	drifted   bool
}

type ruleWriter struct {
	writer
	// inbox is under Stack.mu.
	inbox ruleWork
	// busy is held while the back end or given are in use.
	busy chan struct{}
	// given is what the back end was last given; host and pending are yet to be.
	given   plan.Rules
	host    *plan.Host
	pending frontends
	refused refusals
	// sliceNext makes small changes and slices take turns.
	sliceNext bool
}

func (w *ruleWriter) init(s *Stack) {
	w.writer, w.busy = newWriter(s, "rules"), make(chan struct{}, 1)
	w.given.Frontends, w.refused = frontends{}, refusals{frontends: frontends{}, retries: map[plan.ServiceAddress]retry{}}
}

func (w *ruleWriter) submit(updates []Update, drifted bool) {
	if len(updates) == 0 && !drifted {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	in := &w.inbox
	in.frontends, in.drifted = merge(in.frontends, updates), in.drifted || drifted
	for _, update := range updates {
		in.host = cmp.Or(update.Host, in.host)
		in.latest = Update{Generation: update.Generation, Facts: update.Facts, Since: cmp.Or(in.latest.Since, update.Since)}
	}
	w.loop.Wake()
}

// merge adds the last form of each frontend that the updates change.
func merge(changes frontends, updates []Update) frontends {
	for _, update := range updates {
		if changes == nil {
			changes = make(frontends, len(update.Frontends))
		}
		for _, change := range update.Frontends {
			changes[cmp.Or(change.New, change.Old).FrontendKey] = change.New
		}
	}
	return changes
}

func (w *ruleWriter) take(now time.Time) {
	w.mu.Lock()
	in := w.inbox
	w.inbox = ruleWork{}
	w.mu.Unlock()
	w.noteDrift(in.drifted, now)
	if in.latest.Generation == 0 {
		return
	}
	in.latest.Since = cmp.Or(w.latest.Since, in.latest.Since)
	w.latest, w.host = in.latest, cmp.Or(in.host, w.host)
	w.refused.holdBack(in.frontends)
	maps.Copy(in.frontends, without(w.pending, in.frontends))
	w.pending = in.frontends
}

// without removes from old the keys that newer has.
func without(old, newer frontends) frontends {
	maps.DeleteFunc(old, func(key plan.FrontendKey, _ *plan.Frontend) bool { _, replaced := newer[key]; return replaced })
	return old
}

func (w *ruleWriter) step(ctx context.Context, now time.Time, ticked bool) (rest time.Duration) {
	w.busy <- struct{}{}
	defer func() { <-w.busy }()
	ctx, cancel := context.WithTimeout(ctx, WriteTimeout)
	defer cancel()
	w.take(now)
	if ticked && w.state.Generation > 0 {
		w.checkDrift(ctx, now)
	}
	if w.latest.Generation == 0 || w.outdated() || now.Before(w.retryAt) {
		return 0
	}
	if !w.mustSync() && w.host == nil && len(w.pending) == 0 && w.state.Generation == w.latest.Generation {
		w.retryRefused(ctx, now)
		return 0
	}

	start := time.Now()
	change, sliced := w.next()
	rulesErr, err := w.write(ctx, change)
	w.record(cmp.Or(rulesErr, err), func() (bool, error) { return w.Backend.Lost(ctx) })
	w.state.Pending = w.pendingUses()
	w.report(&w.ruleState, w.state)
	w.routes.loop.Wake()
	if rulesErr != nil {
		w.findRefused(ctx, change)
	} else if err == nil {
		w.retryRefused(ctx, now)
	}
	if len(w.pending) > 0 {
		w.loop.Wake()
		return 0
	}
	if sliced {
		return 0
	}
	return min(time.Since(start), cadence.Tick)
}

func (w *ruleWriter) checkDrift(ctx context.Context, now time.Time) {
	drifted, err := w.Backend.Drifted(ctx)
	w.noteDrift(drifted || err != nil && w.state.Err == nil, now)
	if w.Accept != nil && w.state.Err == nil {
		repaired, err := w.Accept(ctx, w.given.Host.External)
		if w.noteDrift(err != nil, now); repaired {
			w.noteRepair("forward")
		}
	}
}

// next moves the next change from pending to given: all that is small, or else a slice of a large service.
func (w *ruleWriter) next() (change plan.RulesChange, sliced bool) {
	costs, claimed := map[model.Owner]int{}, map[netip.Addr]bool{}
	for key, frontend := range w.pending {
		if old := w.given.Frontends[key]; old != nil || frontend != nil {
			costs[cmp.Or(frontend, old).Owner] += cost(old) + cost(frontend)
			claimed[key.Address] = claimed[key.Address] || frontend != nil
		} else {
			delete(w.pending, key)
		}
	}
	var small, large []plan.FrontendChange
	for key, frontend := range w.pending {
		c := plan.FrontendChange{Old: w.given.Frontends[key], New: frontend}
		// A range of ports must be gone before another takes some of them.
		freesPorts := claimed[key.Address] && c.Old != nil && c.Old.EndPort != 0 && (c.New == nil || c.New.EndPort != c.Old.EndPort)
		if w.mustSync() || w.host != nil || freesPorts || costs[cmp.Or(c.New, c.Old).Owner] <= sliceCost {
			small = append(small, c)
		} else {
			large = append(large, c)
		}
	}
	change = plan.RulesChange{Host: w.host != nil, Frontends: small}
	if sliced = len(large) > 0 && len(small) == 0; sliced || len(large) > 0 && w.sliceNext {
		for spent := 0; spent < sliceCost && len(large) > 0; large = large[1:] {
			change.Frontends, spent = append(change.Frontends, large[0]), spent+cost(large[0].Old)+cost(large[0].New)
		}
	}
	w.sliceNext = len(change.Frontends) == len(small) && len(large) > 0

	if w.host != nil {
		w.given.Host, w.host = *w.host, nil
	}
	for _, c := range change.Frontends {
		key := cmp.Or(c.New, c.Old).FrontendKey
		delete(w.pending, key)
		if w.given.Frontends[key] = c.New; c.New == nil {
			delete(w.given.Frontends, key)
		}
	}
	if len(w.pending) == 0 {
		w.pending = nil // a map keeps its largest size
	}
	return change, sliced
}

func cost(frontend *plan.Frontend) int {
	if frontend == nil {
		return 0
	}
	sum := 1 + len(frontend.SourceRanges) + len(frontend.Hosted)
	for _, set := range frontend.EndpointSets() {
		sum += len(set.Endpoints)
	}
	return sum
}

func useOf(frontend *plan.Frontend) plan.ServiceAddress {
	return plan.ServiceAddress{Owner: frontend.Owner, Address: frontend.Address}
}

func (w *ruleWriter) pendingUses() []plan.ServiceAddress {
	uses := map[plan.ServiceAddress]bool{}
	for key, frontend := range w.pending {
		uses[useOf(cmp.Or(frontend, w.given.Frontends[key]))] = true
	}
	return slices.SortedFunc(maps.Keys(uses), func(a, b plan.ServiceAddress) int {
		return cmp.Or(a.Owner.Compare(b.Owner), a.Address.Compare(b.Address))
	})
}

// write returns the back end's error apart from that of the work that follows it.
func (w *ruleWriter) write(ctx context.Context, change plan.RulesChange) (rulesErr, err error) {
	start, changed, synced := time.Now(), change.Host || len(change.Frontends) > 0, w.mustSync()
	w.cleaner.note(change.Frontends)
	if synced {
		wrote, err := w.Backend.Sync(ctx, &w.given)
		if err != nil {
			return err, nil
		}
		if wrote && w.drifted && !changed {
			w.noteRepair(w.part)
		}
		if wrote && w.state.Generation > 0 {
			w.Restored()
		}
		if wrote || w.state.Err != nil {
			w.cleaner.noteAll(w.given.Frontends) // flows that began while the rules were gone are untranslated
		}
	} else if changed {
		if err := w.Backend.Apply(ctx, &w.given, change); err != nil {
			return err, nil
		}
	}
	w.Log.Debug("wrote rules", "frontends", len(change.Frontends), "host", change.Host, "compared", synced, "took", time.Since(start))
	if since := w.latest.Since; !since.IsZero() && w.state.Generation > 0 {
		w.Duration.Observe(time.Since(since).Seconds())
	}
	w.latest.Since, w.refused.blameless = time.Time{}, false
	if synced && w.Accept != nil {
		_, err = w.Accept(ctx, w.given.Host.External)
	}
	if err == nil && w.TakeOver != nil {
		if err = w.TakeOver(ctx); err == nil {
			w.TakeOver = nil
		}
	}
	return nil, err
}
