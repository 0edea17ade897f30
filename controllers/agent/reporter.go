package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/edge"
	"github.com/edgelb/edgelb/edge/model"
)

const (
	// writeGap merges changes of status; every node and the operator hear each write.
	writeGap     = 200 * time.Millisecond
	retryGap     = time.Second
	writeTimeout = 5 * time.Second
	// eventsPerWrite paces a flood of events, of which the recorder would drop the most.
	eventsPerWrite = 5
	// eventRetryGap lies between the recorder's twelve tries.
	eventRetryGap = 3 * time.Second
)

// reporter writes the EdgeNode's status when it differs from the stored one,
// and an event for each Service that gets a problem.
type reporter struct {
	Config
	api     clients
	stored  atomic.Pointer[v1alpha1.EdgeNode]
	changed chan struct{}
	// serviceUID is needed because kubectl describe finds events by UID.
	serviceUID func(model.ObjectName) (uid types.UID, exists bool)
	// recorded has the problems that have had their event.
	recorded map[serviceProblem]bool
}

type serviceProblem struct {
	uid types.UID
	model.Problem
}

func newReporter(config Config, api clients, serviceUID func(model.ObjectName) (types.UID, bool)) *reporter {
	return &reporter{Config: config, api: api, serviceUID: serviceUID, changed: make(chan struct{}, 1)}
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
	events := record.NewBroadcaster(record.WithContext(ctx), record.WithSleepDuration(eventRetryGap))
	events.StartRecordingToSink(&corev1client.EventSinkImpl{Interface: corev1client.New(r.api.core).Events("")})
	recorder := events.NewRecorder(nil, corev1.EventSource{Component: "edgelb-agent", Host: string(r.Node)}) // a reference needs no scheme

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
		case r.sendEvents(recorder, status.Problems) || wrote:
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

// sendEvents reports whether it sent any. EdgeServices get theirs from the operator.
func (r *reporter) sendEvents(recorder record.EventRecorder, problems []model.Problem) bool {
	recorded, sent := map[serviceProblem]bool{}, 0
	for _, problem := range problems {
		uid, exists := r.serviceUID(problem.Owner.ObjectName)
		switch key := (serviceProblem{uid, problem}); {
		case problem.Owner.Kind != model.KindService || !exists:
		case r.recorded[key]:
			recorded[key] = true
		case sent == eventsPerWrite:
			r.poke()
		default:
			sent++
			recorded[key] = true
			r.Log.Warn("a Service is not fully served", "service", problem.Owner.ObjectName.String(), "reason", problem.Reason, "message", problem.Message)
			service := &corev1.ObjectReference{APIVersion: "v1", Kind: problem.Owner.Kind.String(), Namespace: problem.Owner.Namespace, Name: problem.Owner.Name, UID: uid}
			recorder.Event(service, corev1.EventTypeWarning, string(problem.Reason), clip(fmt.Sprintf("on node %s: %s", r.Node, problem.Message)))
		}
	}
	r.recorded = recorded
	return sent > 0
}
