package plan_test

import (
	"testing"

	"github.com/edgelb/edgelb/edge/model"
)

func TestSYNProxyNeverServesTheEdgesOwnPods(t *testing.T) {
	const reported = "web SYNProxySkipsOwnPods"
	for name, row := range map[string]struct {
		pods      []model.Endpoint
		endpoints string
		proxied   bool
		reasons   string
	}{
		"pods elsewhere":             {[]model.Endpoint{ready("worker1", 2), ready("edge2", 2)}, "steer 2.2 11.2", true, ""},
		"pods here and elsewhere":    {[]model.Endpoint{ready("worker1", 2), ready("edge1", 2)}, "steer 11.2", true, reported},
		"pods here only":             {[]model.Endpoint{ready("edge1", 2)}, "steer 1.2", false, reported},
		"the only ready pod is here": {[]model.Endpoint{pod("worker1", 2, model.Terminating), ready("edge1", 2)}, "steer 1.2", false, reported},
		"the pod here is not ready":  {[]model.Endpoint{ready("worker1", 2), pod("edge1", 2, model.NotReady)}, "steer 11.2", true, ""},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPlanner("edge1")
			setBackend(p, "web", row.pods...)
			p.SetEdgeService(webOwner, edgeService(func(s *model.EdgeService) { s.Limits.SYNProxy = true }))

			f := frontend(t, p, vip, 80)

			expect(t, "endpoints", show(f.Outside), row.endpoints)
			expect(t, "proxied", f.Limits.SYNProxy, row.proxied)
			expect(t, "idle", f.Limits.SYNProxyIdle, !row.proxied)
			expect(t, "problems", reasons(p), row.reasons)
		})
	}
}
