package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/edge"
	"github.com/edgelb/edgelb/edge/model"
)

const (
	// writeGap merges changes of status; every node and the operator hear each write.
	writeGap     = 200 * time.Millisecond
	retryGap     = time.Second
	writeTimeout = 5 * time.Second
	// eventsPerRound keeps a flood of events from holding up the status.
	eventsPerRound = 5
)

// reporter writes the EdgeNode's status when it differs from the stored one,
// and an event for each Service that gets a problem.
type reporter struct {
	Config
	api     clients
	stored  atomic.Pointer[v1alpha1.EdgeNode]
	changed chan struct{}
	// told has the problems that have had their event.
	told map[model.Problem]bool
}

func newReporter(config Config, api clients) *reporter {
	return &reporter{Config: config, api: api, changed: make(chan struct{}, 1)}
}

func (r *reporter) observe(stored *v1alpha1.EdgeNode) {
	r.stored.Store(stored)
	r.poke()
}

func (r *reporter) poke() {
	select {
	case r.changed <- struct{}{}:
	default:
	}
}

func (r *reporter) run(ctx context.Context, statuses <-chan edge.Status) {
	var status *edge.Status
	failing := false
	for {
		select {
		case newest := <-statuses:
			status = &newest
		case <-r.changed:
		case <-ctx.Done():
			return
		}
		if status == nil {
			continue
		}
		wrote, err := r.write(ctx, *status)
		if err != nil && !failing && ctx.Err() == nil {
			r.Log.Warn("could not write the EdgeNode's status; trying again", "error", err)
		}
		switch failing = err != nil; {
		case failing:
			time.Sleep(retryGap)
			r.poke()
		case r.tellServices(ctx, status.Problems) || wrote:
			time.Sleep(writeGap)
		}
	}
}

func (r *reporter) write(ctx context.Context, node edge.Status) (wrote bool, err error) {
	stored := r.stored.Load()
	if stored == nil {
		return false, nil
	}
	status := apiStatus(r.Identity, node, stored.Status.Conditions)
	if equality.Semantic.DeepEqual(status, stored.Status) {
		return false, nil
	}
	type operation struct {
		Op    string                  `json:"op"`
		Path  string                  `json:"path"`
		Value v1alpha1.EdgeNodeStatus `json:"value"`
	}
	patch, err := json.Marshal([]operation{{"add", "/status", status}})
	if err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	written := &v1alpha1.EdgeNode{}
	err = r.api.edgelb.Patch(types.JSONPatchType).Resource("edgenodes").Name(stored.Name).SubResource("status").Body(patch).Do(ctx).Into(written)
	if err == nil {
		r.stored.CompareAndSwap(stored, written)
	}
	return true, err
}

// tellServices reports whether it wrote. The operator tells EdgeServices, in their conditions.
func (r *reporter) tellServices(ctx context.Context, problems []model.Problem) bool {
	told, written := map[model.Problem]bool{}, 0
	for _, problem := range problems {
		switch {
		case problem.Owner.Kind != model.KindService:
		case r.told[problem]:
			told[problem] = true
		case written == eventsPerRound:
			r.poke()
		default:
			written++
			told[problem] = true
			r.Log.Warn("a Service is not fully served", "service", problem.Owner.ObjectName.String(), "reason", problem.Reason, "message", problem.Message)
			if err := r.event(ctx, problem); err != nil {
				r.Log.Warn("could not write an event", "error", err)
			}
		}
	}
	r.told = told
	return written > 0
}

func (r *reporter) event(ctx context.Context, problem model.Problem) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	// kubectl describe finds events by UID, which the agent does not keep.
	owner, found := problem.Owner, &corev1.ServiceList{}
	err := r.api.core.Get().Namespace(owner.Namespace).Resource("services").Param("fieldSelector", "metadata.name="+owner.Name).Do(ctx).Into(found)
	if err != nil || len(found.Items) == 0 {
		return err
	}
	now := metav1.Now()
	return r.api.core.Post().Namespace(owner.Namespace).Resource("events").Body(&corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: owner.Name + "-"},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Service", Namespace: owner.Namespace, Name: owner.Name, UID: found.Items[0].UID},
		Type:           corev1.EventTypeWarning,
		Reason:         string(problem.Reason),
		Message:        clip(fmt.Sprintf("on node %s: %s", r.Node, problem.Message)),
		Source:         corev1.EventSource{Component: "edgelb-agent", Host: string(r.Node)},
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}).Do(ctx).Error()
}
