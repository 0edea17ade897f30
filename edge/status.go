package edge

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/edgelb/edgelb/edge/announce/bgp"
	"github.com/edgelb/edgelb/edge/hostcheck"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// stuckAfter is how long a round may take before the agent counts as dead. It
// is longer than writeTimeout, which ends every round that merely waits.
const stuckAfter = writeTimeout + time.Minute

var errStarting = errors.New("waiting for a complete view of the cluster, and for the first rules")

// Status is what a node reports. Its slices are never changed.
type Status struct {
	// Err is nil while the kernel has all of the plan.
	Err error
	// TunnelErr says why a node that should have a tunnel has none.
	TunnelErr error
	// Joining is true for an edge that announces nothing until it holds the others' flows.
	Joining bool
	// Replicating is true if replication is on; ReplicationError is its trouble of the moment.
	Replicating      bool
	ReplicationError string
	Edge             bool
	// Programmed are the sorted addresses that this edge forwards.
	Programmed []netip.Addr
	// Loaded are the revisions of the services that this edge has in its kernel.
	Loaded       model.Revisions
	Sessions     []bgp.SessionStatus
	Unreachable  []model.NodeName
	CutOff       bool
	Drain        DrainState
	DrainMessage string
	Problems     []model.Problem
	Checks       []hostcheck.Result
}

type problemLists struct {
	planned, healthPorts []model.Problem
}

// Statuses delivers the newest status after each change.
func (n *Node) Statuses() <-chan Status { return n.statuses }

func (n *Node) publish(change plan.Change) {
	if change.Problems {
		n.problems.planned = n.cluster.Problems()
	}
	slices.SortFunc(n.problems.healthPorts, func(a, b model.Problem) int { return a.Owner.Compare(b.Owner) })
	status := Status{
		Err:              n.kernel.err,
		TunnelErr:        n.tunnelError(),
		Edge:             n.isEdge(),
		Joining:          n.isEdge() && !n.announcer.admitted,
		Replicating:      n.replicator != nil,
		ReplicationError: n.replication().LastError,
		Programmed:       n.announcer.programmed,
		Loaded:           n.loadedRevisions(change),
		Sessions:         n.speaker.Status(),
		Unreachable:      slices.Sorted(maps.Keys(n.prober.Dead())),
		CutOff:           n.cutOff(),
		Problems:         slices.Concat(n.problems.planned, n.problems.healthPorts),
	}
	if n.kernel.damaged {
		status.Programmed = nil
	}
	status.Drain, status.DrainMessage = n.announcer.leaving.report()
	if checks := n.checks.Load(); checks != nil {
		status.Checks = *checks
	}
	if reflect.DeepEqual(&status, n.status.Load()) {
		return
	}
	n.status.Store(&status)
	select {
	case <-n.statuses:
	default:
	}
	n.statuses <- status
}

func (n *Node) tunnelError() error {
	if k := &n.kernel; k.underlay.IsValid() && k.machine.UplinkMTU == 0 {
		return fmt.Errorf("no device has the Node's address %s, so it carries no EdgeService; %w", k.underlay, model.Fix("check kubelet's --node-ip"))
	}
	return cmp.Or(n.cannotTunnel(), n.cluster.MarkError())
}

// cannotTunnel names the module that the tunnel lacks. Without rules in its family, its port would be open to all.
func (n *Node) cannotTunnel() error {
	k := &n.kernel
	if gap, found := n.config.Plan.Lacks.Of(model.FamilyOf(k.underlay), model.FeatureFamily); found && k.underlay.IsValid() {
		return fmt.Errorf("the node carries no EdgeService, since a tunnel from %s needs %s; %w", k.underlay, gap.Needs,
			model.Fix("provide that and restart the agent"))
	}
	if k.noDevices != nil {
		return fmt.Errorf("the node carries no EdgeService, since %w; %w", k.noDevices, model.Fix("provide that and restart the agent"))
	}
	return nil
}

// Healthy returns nil while the kernel has all of the plan.
func (n *Node) Healthy() error { return errors.Join(n.Alive(), n.status.Load().Err) }

// Ready returns nil once the node does its whole job, so that a rollout can move on.
func (n *Node) Ready() error {
	if n.status.Load().Joining {
		return errors.New("copying flows from the other nodes")
	}
	return n.Healthy()
}

// Alive returns an error only if a restart would help.
func (n *Node) Alive() error {
	if beat := n.lastBeat.Load(); beat != nil && time.Since(*beat) > stuckAfter {
		return fmt.Errorf("stuck since %s", beat.Format(time.RFC3339))
	}
	return nil
}
