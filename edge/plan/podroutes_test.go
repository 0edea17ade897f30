package plan_test

import (
	"testing"

	"github.com/edgelb/edgelb/edge/model"
)

// The winner needs a host route even inside its own pod range: the loser's
// would stay in the kernel for as long as the address has flows.
func TestTheReadyEndpointGetsAContestedAddress(t *testing.T) {
	for title, row := range map[string]struct {
		address          string
		worker1, worker2 model.EndpointState
		want             model.NodeName
	}{
		"in the ready pod's range":          {"10.244.12.1", model.NotReady, model.Ready, "worker2"},
		"in the other node's range":         {"10.244.11.1", model.NotReady, model.Ready, "worker2"},
		"in no range":                       {"10.245.0.1", model.NotReady, model.Ready, "worker2"},
		"ready beats terminating":           {"10.245.0.1", model.Terminating, model.Ready, "worker2"},
		"terminating beats not ready":       {"10.245.0.1", model.NotReady, model.Terminating, "worker2"},
		"among equals, the pod range's own": {"10.244.12.1", model.Ready, model.Ready, "worker2"},
		"and then the lower name":           {"10.245.0.1", model.Ready, model.Ready, "worker1"},
	} {
		address := addr(row.address)
		first, second := model.Endpoint{Address: address, Node: "worker1", State: row.worker1}, model.Endpoint{Address: address, Node: "worker2", State: row.worker2}

		p := newPlanner("edge1")
		setBackend(p, "web", first, second)
		p.SetEdgeService(webOwner, edgeService())
		p.Update()
		expect(t, title+", in one service", p.Plan().Routes.Pods[address], row.want)

		setBackend(p, "web", first)
		setBackend(p, "other", second)
		p.SetEdgeService(model.Owner{Kind: model.KindEdgeService, ObjectName: name("other")}, edgeService(func(s *model.EdgeService) {
			s.Addresses[0].Address, s.Backends[0].Service = vip.Next(), "other"
		}))
		p.Update()
		expect(t, title+", in two", p.Plan().Routes.Pods[address], row.want)
	}
}
