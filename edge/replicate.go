package edge

import (
	"bytes"
	"slices"

	"github.com/edgelb/edgelb/edge/plan"
	"github.com/edgelb/edgelb/edge/replica"
)

// replicate waits for the rules: a pin has nowhere to go before them.
func (n *Node) replicate(change plan.Change) {
	a := &n.announcer
	a.replicationStale = a.replicationStale || change.Served || len(change.Addresses) > 0 || !slices.EqualFunc(a.keys, n.cluster.Keys, bytes.Equal)
	if n.replicator == nil || !a.replicationStale || n.kernel.err != nil {
		return
	}
	a.replicationStale, a.keys = false, n.cluster.Keys
	var desired replica.Desired
	if tunnel := n.cluster.Plan().Routes.Tunnel; tunnel != nil {
		replication := n.cluster.Replication()
		desired = replica.Desired{
			Address: tunnel.Address, Edge: tunnel.Edge, Edges: tunnel.Edges(), Feeders: replication.Feeders, Keys: a.keys,
			Replicated: replication.Shared, Local: replication.OwnPod,
		}
		if replication.HostsAnyDirect() {
			desired.Direct = replication.HostsDirect
		}
	}
	n.replicator.Set(desired)
}

func (n *Node) resyncFlows() {
	if n.replicator != nil {
		n.replicator.Resync()
	}
}

func (n *Node) replication() replica.Status {
	if n.replicator == nil {
		return replica.Status{Synced: true}
	}
	return n.replicator.Status()
}
