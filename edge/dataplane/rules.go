package dataplane

import (
	"cmp"
	"context"
	"maps"
	"time"

	"github.com/edgelb/edgelb/edge/cadence"
	"github.com/edgelb/edgelb/edge/plan"
)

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
	// given is what the back end was last given; host and backlog are yet to be.
	given   plan.Rules
	host    *plan.Host
	backlog backlog
	refused refusals
	// sliceNext makes small changes and slices take turns.
	sliceNext bool
}

func (w *ruleWriter) init(s *Stack) {
	w.writer, w.busy, w.backlog = newWriter(s, "rules"), make(chan struct{}, 1), newBacklog()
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
			changes[change.Key()] = change.New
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
	from := w.latest.Generation + 1
	in.latest.Since = cmp.Or(w.latest.Since, in.latest.Since)
	w.latest, w.host = in.latest, cmp.Or(in.host, w.host)
	w.refused.holdBack(in.frontends)
	w.backlog.add(in.frontends, w.given.Frontends, from, w.latest.Since)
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
	// Replication begins when the node's role is in the kernel, so that is written whole.
	if w.host != nil && w.host.Tunnel.OnEdge() != w.given.Host.Tunnel.OnEdge() && len(w.backlog.queues) > 0 {
		w.drifted = true
	}
	return w.writeNext(ctx, now)
}

// writeNext writes the small changes, or else one slice of a large one.
func (w *ruleWriter) writeNext(ctx context.Context, now time.Time) (rest time.Duration) {
	var slice *queue
	if !w.mustSync() {
		slice = w.nextSlice()
	}
	if slice == nil || !w.sliceNext {
		if change := w.next(); change.Host || len(change.Frontends) > 0 || w.mustSync() || w.state.Generation != w.latest.Generation {
			start := time.Now()
			rulesErr, err := w.write(ctx, change)
			w.conclude(ctx, now, change, rulesErr, err)
			if w.sliceNext = len(w.backlog.queues) > 0; w.sliceNext {
				w.loop.Wake()
				return 0
			}
			return min(time.Since(start), cadence.Tick)
		}
	}
	if slice == nil {
		w.retryRefused(ctx, now)
		return 0
	}
	w.writeSlice(ctx, now, slice)
	w.sliceNext = false
	w.loop.Wake()
	return 0
}

// conclude follows a write. After an error of the back end all is given, since the next write compares all.
func (w *ruleWriter) conclude(ctx context.Context, now time.Time, change plan.RulesChange, rulesErr, err error) {
	w.record(cmp.Or(rulesErr, err), func() (bool, error) { return w.Backend.Lost(ctx) })
	if rulesErr != nil {
		w.report(&w.ruleState, w.state)
		w.cleaner.note(w.backlog.takeAll(w.given.Frontends))
		w.findRefused(ctx, change)
		return
	}
	if w.reportPending(); err == nil {
		w.retryRefused(ctx, now)
	}
}

func (w *ruleWriter) reportPending() {
	w.state.Pending = w.backlog.pending()
	w.report(&w.ruleState, w.state)
	w.routes.loop.Wake()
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

// next moves the small changes to given, or all of them if the kernel must be compared.
func (w *ruleWriter) next() plan.RulesChange {
	change := plan.RulesChange{Host: w.host != nil}
	if w.host != nil {
		w.given.Host, w.host = *w.host, nil
	}
	if w.mustSync() {
		change.Frontends = w.backlog.takeAll(w.given.Frontends)
	} else {
		change.Frontends = w.backlog.takeSmall(w.given.Frontends)
	}
	return change
}

// nextSlice starts the jobs that are due, and returns a queue that has a write ready, if any.
func (w *ruleWriter) nextSlice() *queue {
	for _, j := range w.backlog.startJobs(w.given.Frontends) {
		split := w.Backend.Split(j.changes)
		go func() {
			j.split <- split()
			w.loop.Wake()
		}()
	}
	return w.backlog.ready()
}

func (w *ruleWriter) writeSlice(ctx context.Context, now time.Time, q *queue) {
	changes := q.job.changes
	write, last := w.backlog.pop(q)
	err := write(ctx, &w.given)
	if last {
		w.cleaner.note(changes)
	}
	if last && err == nil && len(q.keys) == 0 {
		w.observe(q.since)
	}
	if err != nil {
		w.conclude(ctx, now, plan.RulesChange{Frontends: changes}, err, nil)
	} else if last {
		w.reportPending()
	}
}

func (w *ruleWriter) observe(since time.Time) {
	if !since.IsZero() && w.state.Generation > 0 {
		w.Duration.Observe(time.Since(since).Seconds())
	}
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
	if changed || len(w.backlog.queues) == 0 {
		w.observe(w.latest.Since)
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
