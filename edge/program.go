package edge

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"runtime/debug"
	"slices"
	"time"

	"github.com/edgelb/edgelb/edge/dataplane/routing"
	"github.com/edgelb/edgelb/edge/hostcheck"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
	"github.com/edgelb/edgelb/edge/replica"
)

const (
	// auditEvery is the pace of the full comparison that catches what no event told of.
	auditEvery   = time.Hour
	collectEvery = 10 * time.Second
	checkEvery   = 15 * time.Second
	maxRetryWait = 8 * time.Second
	// writeTimeout ends a program that hangs.
	writeTimeout = 5 * time.Minute
)

// kernelState is what is known of the kernel's side.
type kernelState struct {
	// needsSync is set when nothing can be assumed; the other two, when one part may have been altered.
	needsSync, routesDrifted, rulesDrifted bool
	// err is the last round's; damaged says that it came while mending.
	err       error
	damaged   bool
	retryWait time.Duration
	retryAt   time.Time
	// rounds counts those that programmed all of the plan.
	rounds int

	// noDevices says which kind of device the kernel lacks. The node then has no tunnel.
	noDevices error

	underlay   netip.Addr
	machine    model.Machine
	forwarding map[model.Family]bool

	auditAt, collectAt, checkAt time.Time
}

func (n *Node) detectDrift(ctx context.Context, now time.Time) {
	k := &n.kernel
	k.forwarding = map[model.Family]bool{}
	for _, family := range n.config.Plan.Families {
		k.forwarding[family] = n.config.Sysctls.Forwards(family)
	}
	if k.needsSync {
		return
	}
	audit := now.After(k.auditAt)
	if audit {
		k.auditAt = now.Add(auditEvery)
	}
	drifted, err := n.backend.Drifted(ctx)
	k.rulesDrifted, k.routesDrifted = audit || drifted || err != nil, audit || n.router.Drifted()
	if n.forwardAccept != nil {
		repaired, err := n.forwardAccept.Ensure(ctx, n.kernel.machine.External)
		n.noteRepair("forward", repaired)
		k.needsSync = err != nil
	}
}

func (n *Node) readMachine() {
	k := &n.kernel
	var underlay netip.Addr
	if addresses := n.cluster.Addresses(); len(addresses) > 0 {
		underlay = addresses[0]
	}
	tunnel := n.cluster.Plan().Routes.Tunnel
	nativeRemoved := k.machine.HasNativeDevice && (tunnel == nil || !tunnel.Native)
	if !k.needsSync && !k.routesDrifted && !nativeRemoved && underlay == k.underlay {
		return
	}
	machine, err := n.router.Machine(underlay)
	if err != nil {
		n.log.Warn("could not read the node's addresses; keeping the last ones", "error", err)
		return
	}
	// An address that is gone for a moment must not take the devices and their flows with it.
	if machine.UplinkMTU == 0 && underlay == k.underlay {
		machine.UplinkMTU, machine.OnLink = k.machine.UplinkMTU, k.machine.OnLink
	}
	k.underlay, k.machine = underlay, machine
	if n.cannotTunnel() != nil {
		machine.UplinkMTU = 0
	}
	n.cluster.SetMachine(machine)
}

// program reports whether it wrote a change of the plan.
func (n *Node) program(ctx context.Context, change plan.Change, now time.Time) bool {
	k := &n.kernel
	changed := change.Rules.Host || len(change.Rules.Frontends) > 0 || change.Topology || len(change.Addresses) > 0
	if !changed && !k.needsSync && !k.routesDrifted && !k.rulesDrifted || k.err != nil && now.Before(k.retryAt) {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	err := n.write(ctx, change)
	if err != nil {
		if k.err == nil || k.err.Error() != err.Error() {
			n.log.Error("could not program the node; trying again", "error", err)
		}
		n.metrics.failures.Inc()
		k.err, k.needsSync, k.damaged = err, true, k.damaged || k.rulesDrifted || k.routesDrifted
		k.retryWait = min(max(2*k.retryWait, tick/4), maxRetryWait)
		k.retryAt = time.Now().Add(k.retryWait)
		return false
	}
	if k.err != nil || k.rounds == 0 {
		n.log.Info("the node is programmed", "dataplane", n.config.Plan.Dataplane, "frontends", len(n.cluster.Plan().Rules.Frontends))
	}
	n.log.Debug("applied a change", "frontends", len(change.Rules.Frontends), "routes", len(change.Addresses), "took", time.Since(now))
	n.sweeper.all = n.sweeper.all || k.needsSync
	k.err, k.needsSync, k.routesDrifted, k.rulesDrifted, k.damaged, k.retryWait = nil, false, false, false, false, 0
	k.rounds++
	return changed
}

func (n *Node) write(ctx context.Context, change plan.Change) error {
	k, current := &n.kernel, n.cluster.Plan()
	// Trouble with the tunnel must not hold up the rules for ClusterIPs.
	routesErr := n.writeRoutes(&current.Routes, change)
	if missing, ok := errors.AsType[routing.ModuleError](routesErr); ok {
		k.noDevices = missing
	}
	// The round fails once more, so that nothing is announced before the plan has heard of it.
	if cause := n.router.IPv6Error(); n.cluster.SetIPv6Error(cause) {
		n.poke()
		if cause != "" {
			routesErr = errors.Join(routesErr, errors.New(cause))
		}
	}
	if k.needsSync || k.rulesDrifted {
		wrote, err := n.backend.Sync(ctx, &current.Rules)
		if err != nil {
			n.isolator.due = true
			return errors.Join(routesErr, err)
		}
		n.noteRepair("rules", wrote && k.rulesDrifted && len(change.Rules.Frontends) == 0)
		if wrote && k.rounds > 0 {
			// Flows that began while the rules were gone are untranslated, and the pins went with the table.
			n.sweeper.all = true
			n.resyncFlows()
		}
	} else if change.Rules.Host || len(change.Rules.Frontends) > 0 {
		if err := n.backend.Apply(ctx, &current.Rules, change.Rules); err != nil {
			n.isolator.due = true
			return errors.Join(routesErr, err)
		}
	}
	if routesErr != nil {
		return routesErr
	}
	if k.needsSync {
		if err := n.settleIn(ctx); err != nil {
			return err
		}
	}
	return n.router.Prune(&current.Routes)
}

func (n *Node) writeRoutes(routes *plan.Routes, change plan.Change) error {
	k := &n.kernel
	if !k.needsSync && !k.routesDrifted && !change.Topology {
		return n.router.Apply(routes, change.Addresses)
	}
	wrote, err := n.router.Sync(routes)
	if repaired := wrote && k.routesDrifted && !change.Topology && len(change.Addresses) == 0; repaired {
		n.noteRepair("routes", true)
		k.rulesDrifted = true // a device that was made anew has lost its hook
	}
	return err
}

// settleIn does what follows the first rules, and a failure.
func (n *Node) settleIn(ctx context.Context) error {
	if n.forwardAccept != nil {
		if _, err := n.forwardAccept.Ensure(ctx, n.kernel.machine.External); err != nil {
			return err
		}
	}
	if n.removeOtherBackend == nil {
		return nil
	}
	if err := n.removeOtherBackend(ctx); err != nil {
		return fmt.Errorf("remove the other back end's rules: %w", err)
	}
	n.removeOtherBackend, n.kernel.auditAt = nil, time.Now().Add(auditEvery)
	n.config.Conntrack.apply(n.log, n.config.Sysctls) // the rules have loaded conntrack by now
	go debug.FreeOSMemory()                           // the first listing is the peak
	return nil
}

func (n *Node) noteRepair(part string, repaired bool) {
	if repaired {
		n.log.Warn("repaired what someone else had altered", "part", part)
		n.metrics.repairs.WithLabelValues(part).Inc()
	}
}

// tidy does the work that nothing waits for.
func (n *Node) tidy(ctx context.Context, now time.Time) {
	k := &n.kernel
	if k.err == nil && n.router.Lingering() && now.After(k.collectAt) {
		k.collectAt = now.Add(collectEvery)
		inUse, err := replica.PodsInUse(n.config.Plan.Marks)
		if err == nil {
			err = n.router.Collect(inUse)
		}
		if err != nil {
			n.log.Warn("could not remove the routes to former endpoints", "error", err)
		}
	}
	if now.After(k.checkAt) {
		k.checkAt = now.Add(checkEvery)
		input := hostcheck.Input{
			Config: n.config.Plan, Sysctls: n.config.Sysctls, ReplicationPort: n.config.ReplicationPort,
			Addresses: n.cluster.Addresses(), Machine: k.machine, Tunnel: n.cluster.Plan().Routes.Tunnel,
			LocalPods: n.cluster.Plan().Rules.Host.LocalPods, Frontends: slices.Collect(maps.Values(n.cluster.Plan().Rules.Frontends)), Sessions: n.speaker.Status(),
		}
		go func() {
			ctx, cancel := context.WithTimeout(ctx, checkEvery)
			defer cancel()
			n.checks.Store(new(n.hostChecker.Run(ctx, input)))
			n.poke()
		}()
	}
}
