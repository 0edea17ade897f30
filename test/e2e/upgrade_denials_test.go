//go:build upgrade

package e2e

import (
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/test/lab"
)

// A released agent ignores deniedSourceRanges, and the status must say so, after a rollback too.
func TestUpgradeOfDenials(t *testing.T) {
	t.Parallel()
	release := released(t)
	l := lab.Start(t, lab.Options{Nodes: []string{"edge1", "edge2", "worker1"}, Extra: []string{lab.Stranger}})
	stranger, old := l.Host(lab.Stranger), l.Host("edge2")
	denial := "deniedSourceRanges: " + yamlList(stranger.All()...)
	l.Apply(t, fmt.Sprintf(`{kind: EdgePool, metadata: {name: guarded}, spec: {addresses: [198.18.9.0/28, "2001:db8:209::/124"], autoAssign: false, %s}}`, denial))
	exposePods(t, l, "open", lab.Placement{"worker1": 1})
	const backends = "backends: [{service: open}]"
	denying := map[string]lab.Addrs{"by-service": l.Expose(t, "by-service", backends, denial), "by-pool": l.Expose(t, "by-pool", backends, "pool: guarded")}
	run := func(binary string) {
		old.Agent.Stop(t)
		old.RunCleanup(t, "--only-fast-path")
		old.UseBinary(t, binary)
		old.Agent.Start(t)
		old.AwaitAgent(t)
	}

	run(release.binary)
	for name, addrs := range denying {
		l.AwaitCondition(t, "EdgeService", name, "Programmed", metav1.ConditionFalse, v1alpha1.ReasonUnsupported+": the agent of edge2 is too old")
		lab.Eventually(t, "the released edge serves the stranger, which is why", func() error {
			if replies := stranger.Send(lab.Requests{To: addrs.Port(80), Count: 32, Parallel: 32, Timeout: quietFor}); len(replies.Failed()) == len(replies) {
				return replies.Err()
			}
			return nil
		})
	}
	l.AwaitCondition(t, "EdgeService", "open", "Programmed", metav1.ConditionTrue, "")

	run(lab.Binary(t))
	for name, addrs := range denying {
		l.AwaitCondition(t, "EdgeService", name, "Programmed", metav1.ConditionTrue, "")
		for _, addr := range addrs.All() {
			l.Router.AwaitRoute(t, addr, l.Edges()...)
			stranger.Send(lab.Requests{To: lab.At(addr, 80), Count: 32, Parallel: 32, Timeout: quietFor}).NoneAnswered(t)
			l.Client.Get(lab.At(addr, 80), 32).AllAnswered(t)
		}
	}
}
