package edge

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/edgelb/edgelb/edge/plan"
)

const (
	// searchTime ends a search that has found something, so that failover is not held up. The next goes on.
	searchTime   = 2 * time.Second
	trialTimeout = 45 * time.Second
	// maxTrialWait is the longest rest between two trials of the same refused rules.
	maxTrialWait = 2 * time.Minute
)

type frontends = map[plan.FrontendKey]*plan.Frontend

// isolator keeps the services whose rules the kernel refuses from failing every write.
type isolator struct {
	refused map[plan.ServiceAddress]*refusal
	// due is set when the back end has failed, and blameless once the kernel has taken all of the plan on trial.
	due, blameless bool
}

type refusal struct {
	tried   frontends
	wait    time.Duration
	retryAt time.Time
}

// isolate refuses the services that made a write fail, and lets back one that would no longer.
func (n *Node) isolate(ctx context.Context, change plan.RulesChange, now time.Time) {
	s, k := &n.isolator, &n.kernel
	s.blameless = s.blameless && k.err != nil && !change.Host && len(change.Frontends) == 0
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	if k.err == nil {
		n.retryRefused(ctx, now)
	} else if s.due && !s.blameless && n.findRefused(ctx, change) {
		k.retryAt, k.retryWait = time.Time{}, 0
		n.poke()
	}
	s.due = false
}

func (n *Node) try(ctx context.Context, some frontends) error {
	return n.backend.Try(ctx, &plan.Rules{Host: n.cluster.Plan().Rules.Host, Frontends: some})
}

// findRefused reports whether it changed the plan. It looks first among the services that have just changed.
func (n *Node) findRefused(ctx context.Context, change plan.RulesChange) bool {
	if n.try(ctx, nil) != nil {
		return false // no service is to blame
	}
	all := map[plan.ServiceAddress]frontends{}
	for key, frontend := range n.cluster.Plan().Rules.Frontends {
		use := plan.ServiceAddress{Owner: frontend.Owner, Address: key.Address}
		if all[use] == nil {
			all[use] = frontends{}
		}
		all[use][key] = frontend
	}
	changed := map[plan.ServiceAddress]bool{}
	for _, c := range change.Frontends {
		if c.New != nil {
			changed[plan.ServiceAddress{Owner: c.New.Owner, Address: c.New.Address}] = true
		}
	}
	s := search{node: n, all: all, until: time.Now().Add(searchTime)}
	if s.among(ctx, slices.Collect(maps.Keys(changed))); !s.found && len(changed) < len(all) {
		s.among(ctx, slices.Collect(maps.Keys(all)))
	}
	n.isolator.blameless = !s.anyRefusal
	return s.found
}

// search halves a set of addresses until it has those that the kernel refuses.
type search struct {
	node              *Node
	all               map[plan.ServiceAddress]frontends
	until             time.Time
	found, anyRefusal bool
}

func (s *search) among(ctx context.Context, suspects []plan.ServiceAddress) {
	if len(suspects) == 0 || ctx.Err() != nil || s.found && time.Now().After(s.until) {
		return
	}
	n, together := s.node, frontends{}
	for _, use := range suspects {
		maps.Copy(together, s.all[use])
	}
	err := n.try(ctx, together)
	if err == nil {
		return
	}
	s.anyRefusal = true
	switch stated := n.backend.Capabilities(); {
	case len(stated.Lacks.Features) > len(n.config.Plan.Lacks.Features):
		n.setCapabilities(stated)
		n.cluster.SetCapabilities(n.config.Plan.Capabilities)
		s.found, s.until = true, time.Time{}
	case len(suspects) > 1:
		s.among(ctx, suspects[:len(suspects)/2])
		s.among(ctx, suspects[len(suspects)/2:])
	case n.try(ctx, nil) != nil:
		s.until = time.Time{} // all writes have begun to fail
	case n.try(ctx, together) != nil:
		n.log.Error("the kernel refuses a service's rules; going on without them", "service", suspects[0].Owner, "address", suspects[0].Address, "error", err)
		n.refuse(suspects[0], together, err, tick)
		s.found = true
	}
}

func (n *Node) refuse(use plan.ServiceAddress, tried frontends, cause error, wait time.Duration) {
	if n.isolator.refused == nil {
		n.isolator.refused = map[plan.ServiceAddress]*refusal{}
	}
	n.isolator.refused[use] = &refusal{tried, wait, time.Now().Add(wait)}
	// nft gives its verdict, the rule, and a line that points into it.
	verdict, _, _ := strings.Cut(cause.Error(), "^")
	n.cluster.SetRefused(use, cmp.Or(strings.Join(strings.Fields(verdict), " "), "no reason given"))
}

// retryRefused makes one trial a round: of an address whose rules have changed, or whose rest is over.
func (n *Node) retryRefused(ctx context.Context, now time.Time) {
	for use, last := range n.isolator.refused {
		wanted := n.cluster.Wanted(use)
		if now.Before(last.retryAt) && reflect.DeepEqual(wanted, last.tried) {
			continue
		}
		if err := n.try(ctx, wanted); err != nil && len(wanted) > 0 {
			n.refuse(use, wanted, err, min(2*last.wait, maxTrialWait))
		} else {
			delete(n.isolator.refused, use)
			n.cluster.SetRefused(use, "")
		}
		n.poke()
		return
	}
}
