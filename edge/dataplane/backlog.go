package dataplane

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

const (
	// SmallCost is the most of one service that is written at once.
	SmallCost = 1000
	// jobCost is how much is split at a time. The more ports that has, the less a back end rewrites.
	jobCost = 20_000
	// maxJobs bounds the memory of the writes that are ready. Further large services wait for a turn.
	maxJobs = 4
)

// backlog has the frontends that are yet to be written. No method's time grows with those that it leaves alone.
type backlog struct {
	changes map[plan.FrontendKey]waiting
	// small and the queues may name keys that have since been written.
	small   []plan.FrontendKey
	queues  []*queue
	byOwner map[model.Owner]*queue
	// uses counts the frontends that wait, or are being written.
	uses map[Pending]int
	// writing has the frontends of the jobs, whose next changes must wait.
	writing map[plan.FrontendKey]Pending
}

func newBacklog() backlog {
	return backlog{byOwner: map[model.Owner]*queue{}, uses: map[Pending]int{}, writing: map[plan.FrontendKey]Pending{}}
}

type waiting struct {
	// frontend is nil for one to remove.
	frontend *plan.Frontend
	use      Pending
	// queued is set if its owner's queue has the key.
	queued bool
}

// queue has one large service's frontends. They are written a job at a time.
type queue struct {
	owner model.Owner
	keys  []plan.FrontendKey
	job   *job
	// since is when the agent heard of its first change, or zero.
	since time.Time
}

// job is some frontends, on their way to the kernel in slices.
type job struct {
	changes []plan.FrontendChange
	// split delivers writes.
	split  chan []Write
	writes []Write
}

func useOf(frontend *plan.Frontend) plan.ServiceAddress {
	return plan.ServiceAddress{Owner: frontend.Owner, Address: frontend.Address}
}

func (b *backlog) count(use Pending, by int) {
	if b.uses[use] += by; b.uses[use] == 0 {
		delete(b.uses, use)
	}
}

// add takes the newest forms of some frontends, as changed from a generation on. Given is what the back end has.
func (b *backlog) add(changes, given frontends, from Generation, since time.Time) {
	costs := map[model.Owner]int{}
	for key, frontend := range changes {
		if old := given[key]; old != frontend {
			costs[cmp.Or(frontend, old).Owner] += plan.FrontendChange{Old: old, New: frontend}.Cost()
		}
	}
	if b.changes == nil {
		b.changes = make(map[plan.FrontendKey]waiting, len(changes))
	}
	for key, frontend := range changes {
		before, old := b.changes[key], given[key]
		if b.drop(key); old == frontend {
			continue
		}
		use := Pending{useOf(cmp.Or(frontend, old)), cmp.Or(before.use.From, from)}
		next := waiting{frontend, use, costs[use.Owner] > SmallCost}
		switch {
		case !next.queued:
			b.small = append(b.small, key)
		case !before.queued || before.use != use: // a key keeps its place, so that constant changes starve none
			q := b.queueOf(use.Owner, since)
			q.keys = append(q.keys, key)
		}
		b.changes[key] = next
		b.count(use, 1)
	}
}

func (b *backlog) queueOf(owner model.Owner, since time.Time) *queue {
	if b.byOwner[owner] == nil {
		q := &queue{owner: owner, since: since}
		b.byOwner[owner], b.queues = q, append(b.queues, q)
	}
	return b.byOwner[owner]
}

func (b *backlog) drop(key plan.FrontendKey) {
	if old, waits := b.changes[key]; waits {
		b.count(old.use, -1)
		delete(b.changes, key)
	}
}

func (b *backlog) active() []*queue { return b.queues[:min(maxJobs, len(b.queues))] }

// take moves a frontend that waits to given, unless it is half written.
func (b *backlog) take(key plan.FrontendKey, given frontends) (change plan.FrontendChange, held bool) {
	next, waits := b.changes[key]
	if _, writing := b.writing[key]; !waits || writing {
		return change, waits
	}
	b.drop(key)
	change = plan.FrontendChange{Old: given[key], New: next.frontend}
	if given[key] = change.New; change.New == nil {
		delete(given, key)
	}
	if len(b.changes) == 0 {
		b.changes, b.uses = nil, maps.Collect(maps.All(b.uses)) // a map keeps its largest size
	}
	return change, false
}

func (b *backlog) takeSmall(given frontends) (changes []plan.FrontendChange) {
	keys := b.small
	b.small = nil
	for _, key := range keys {
		if change, held := b.take(key, given); held {
			b.small = append(b.small, key)
		} else if change.Old != change.New {
			changes = append(changes, change)
		}
	}
	return changes
}

// takeAll gives up the jobs too, and counts their changes among those that it returns.
func (b *backlog) takeAll(given frontends) (changes []plan.FrontendChange) {
	for _, q := range b.active() {
		if q.job != nil {
			changes = append(changes, q.job.changes...)
		}
	}
	b.small, b.writing = slices.Collect(maps.Keys(b.changes)), nil
	changes = append(changes, b.takeSmall(given)...)
	*b = newBacklog()
	return changes
}

// startJobs returns the new jobs, which have yet to be split.
func (b *backlog) startJobs(given frontends) (started []*job) {
	for i := 0; i < len(b.active()); i++ {
		q := b.queues[i]
		if q.job != nil {
			continue
		}
		if changes := b.takeJob(q, given); len(changes) > 0 {
			q.job = &job{changes: changes, split: make(chan []Write, 1)}
			started = append(started, q.job)
		} else if len(q.keys) == 0 {
			delete(b.byOwner, q.owner)
			b.queues, i = slices.Delete(b.queues, i, i+1), i-1
		}
	}
	return started
}

func (b *backlog) takeJob(q *queue, given frontends) (changes []plan.FrontendChange) {
	for spent, unseen := 0, len(q.keys); unseen > 0 && spent < jobCost && len(changes) < SmallCost; unseen-- {
		key := q.keys[0]
		q.keys = q.keys[1:]
		use := b.changes[key].use
		if change, held := b.take(key, given); held {
			q.keys = append(q.keys, key)
		} else if change.Old != change.New {
			changes, spent, b.writing[key] = append(changes, change), spent+change.Cost(), use
			b.count(use, 1)
		}
	}
	return changes
}

// ready returns the first queue whose job has been split, or nil.
func (b *backlog) ready() *queue {
	for _, q := range b.active() {
		if q.job == nil {
			continue
		}
		select {
		case q.job.writes = <-q.job.split:
			// There is always a write, by which the job ends.
			if len(q.job.writes) == 0 {
				q.job.writes = []Write{func(context.Context, *plan.Rules) error { return nil }}
			}
		default:
		}
		if len(q.job.writes) > 0 {
			return q
		}
	}
	return nil
}

// pop returns a queue's next write, and whether it ends the job. The other queues then have their turns.
func (b *backlog) pop(q *queue) (write Write, last bool) {
	write, q.job.writes[0], q.job.writes = q.job.writes[0], nil, q.job.writes[1:]
	place := len(b.active()) - 1
	if last = len(q.job.writes) == 0; last {
		for _, change := range q.job.changes {
			b.count(b.writing[change.Key()], -1)
			delete(b.writing, change.Key())
		}
		q.job, place = nil, len(b.queues)-1
	}
	b.queues = slices.Insert(slices.DeleteFunc(b.queues, func(other *queue) bool { return other == q }), place, q)
	return write, last
}

// pending returns the addresses that the kernel does not have as planned.
func (b *backlog) pending() []Pending {
	return slices.SortedFunc(maps.Keys(b.uses), func(a, b Pending) int {
		return cmp.Or(a.Owner.Compare(b.Owner), a.Address.Compare(b.Address), cmp.Compare(a.From, b.From))
	})
}
