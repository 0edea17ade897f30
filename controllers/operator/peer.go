package operator

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/edge/model"
)

// peer is what other objects' conditions need of an EdgePeer.
type peer struct {
	labels  labels.Set
	nodes   labels.Selector
	invalid *fault
}

func parsePeer(object *v1alpha1.EdgePeer) *peer {
	var s selectors
	nodes := s.parse("spec.nodeSelector", object.Spec.NodeSelector)
	return &peer{labels: object.Labels, nodes: nodes, invalid: s.invalid}
}

func (o *operator) peerChanged(before, after *v1alpha1.EdgePeer) {
	name := cmp.Or(after, before).Name
	delete(o.peers, name)
	if after != nil {
		o.peers[name] = parsePeer(after)
		o.peerQueue.Add(name)
	}
	if before == nil || after == nil || before.Generation != after.Generation || !maps.Equal(before.Labels, after.Labels) {
		o.wakeUnready()
	}
}

func (o *operator) reconcilePeer(ctx context.Context, name string) error {
	var object v1alpha1.EdgePeer
	if err := o.client.Get(ctx, client.ObjectKey{Name: name}, &object); err != nil {
		return client.IgnoreNotFound(err)
	}
	if err := o.keepHooked(ctx, &object); err != nil {
		return err
	}
	before := object.Status.DeepCopy()
	o.describePeer(&object)
	if equality.Semantic.DeepEqual(before, &object.Status) {
		return nil
	}
	if err := o.client.Status().Update(ctx, &object); err != nil {
		return client.IgnoreNotFound(err)
	}
	o.recordTransitions(&object, "", before.Conditions, object.Status.Conditions)
	return nil
}

func (o *operator) describePeer(object *v1alpha1.EdgePeer) {
	o.mu.Lock()
	defer o.mu.Unlock()
	p := parsePeer(object)
	edges := o.fleet.edgesMatching(p.nodes)
	var down []string
	var lastError string
	for _, edge := range edges {
		i := slices.IndexFunc(edge.sessions, func(session v1alpha1.Session) bool { return session.Peer == object.Name })
		if i >= 0 && edge.sessions[i].State == v1alpha1.SessionEstablished {
			continue
		}
		down = append(down, edge.name)
		if i >= 0 {
			lastError = cmp.Or(lastError, edge.sessions[i].LastError)
		}
	}
	var sessions *fault
	switch {
	case len(edges) == 0:
		sessions = o.noEdges("EdgePeer " + object.Name)
	case lastError != "":
		sessions = faultf(v1alpha1.ReasonSessionDown, "the session is down on %s: %s", some(down), lastError)
	case len(down) > 0:
		sessions = faultf(v1alpha1.ReasonPending, "the session is not up yet on %s: if this lasts, check that the agent runs there", some(down))
	}

	s := subject{kind: kindPeer, ObjectName: model.ObjectName{Name: object.Name}}
	status := &object.Status
	status.ObservedGeneration = object.Generation
	status.Edges, status.Established = int32(len(edges)), int32(len(edges)-len(down))
	c := conditions{list: &status.Conditions, generation: object.Generation}
	if status.Established == 0 {
		c.set(v1alpha1.ConditionReady, cmp.Or(p.invalid, o.fleet.problem(s, true), sessions), "")
		c.setDegraded(o.fleet.problem(s, false))
		return
	}
	c.set(v1alpha1.ConditionReady, nil, "a session is established")
	c.setDegraded(o.fleet.problem(s, true), sessions, o.fleet.problem(s, false))
}
