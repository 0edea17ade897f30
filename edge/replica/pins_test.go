package replica

import (
	"strings"
	"testing"

	"github.com/edgelb/edgelb/edge/model"
)

func startWithDirect(t *testing.T, pinsFull bool) (edge, worker *node, early *connection) {
	nodes := newNodes(t, 2)
	edge, worker = nodes[0], nodes[1]
	edge.desired.Edges, edge.desired.PinSources, edge.plan.direct, edge.pinsFull = nil, []model.NodeName{worker.peer.Name}, true, pinsFull
	worker.desired.Edge, worker.plan.direct = false, true
	early = worker.connect(directService, 0)
	start(worker, edge)
	return edge, worker, early
}

func TestPinsLastAsLongAsTheirFlows(t *testing.T) {
	edge, worker, early := startWithDirect(t, false)
	if !edge.hasPin(early, worker) {
		t.Error("the edge was synced without the pin")
	}
	late, own := worker.connect(directService, 0), edge.connect(directService, 0)
	edge.await("later flows are pinned", func() bool { return edge.hasPin(late, worker) && edge.hasPin(own, edge) })

	edge.forgetPins()
	edge.Resync()
	edge.await("it is synced again", func() bool { return edge.Status().Synced })
	if !edge.hasPin(early, worker) || !edge.hasPin(own, edge) {
		t.Error("a resync did not bring back the pins")
	}

	late.close()
	own.reset()
	edge.await("ended flows are unpinned", func() bool { return !edge.hasPin(late, worker) && !edge.hasPin(own, edge) })
	if !edge.hasPin(early, worker) {
		t.Error("an open flow was unpinned")
	}
}

func TestAFullPinMapIsCountedAndEndsNoSession(t *testing.T) {
	edge, worker, _ := startWithDirect(t, true)
	worker.connect(directService, 0)
	edge.await("it counts the second pin", func() bool { return edge.Status().PinsDropped >= 2 })
	worker.awaitScans()

	// A new session would have reported both again.
	if status := edge.Status(); status.PinsDropped != 2 || !strings.Contains(status.LastError, "full") {
		t.Errorf("the status is %+v", status)
	}
}
