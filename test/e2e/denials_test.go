package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/test/lab"
)

// deniesSources has a service of each kind. One client is denied, first by the services and then by their pool.
func deniesSources(t *testing.T, l *lab.Lab) {
	l.Apply(t, `{kind: EdgePool, metadata: {name: guarded}, spec: {addresses: [198.18.9.0/28, "2001:db8:209::/124"], autoAssign: false}}`)
	l.Pods(t, "besieged", lab.Placement{"worker1": 1, "edge1": 1}, lab.DualStack)
	specs := map[string][]string{
		"denying-dnat":       {`sourceRanges: [0.0.0.0/0, "::/0"]`},
		"denying-masquerade": {"mode: Masquerade"},
		"denying-proxied":    {"limits: {synProxy: true}"},
	}
	if l.Options.Dataplane == lab.NFTables {
		specs["denying-direct"] = []string{"mode: Direct"}
	}
	var addrs []netip.Addr
	for name, spec := range specs {
		specs[name] = append(spec, "pool: guarded", "backends: [{service: besieged}]")
		l.ApplyEdgeService(t, name, specs[name]...)
		defer l.Delete(t, "EdgeService", name)
	}
	for name, spec := range specs {
		addrs = append(addrs, l.Expose(t, name, spec...).All()...)
	}
	denied := []v1alpha1.SourceRange{v1alpha1.SourceRange(" " + l.Client.V4.String()), v1alpha1.SourceRange(l.Client.V6.String() + "/127")}
	manyMore := slices.Clone(denied)
	for i := range 10_000 - len(denied) {
		manyMore = append(manyMore, v1alpha1.SourceRange(fmt.Sprintf("%d.%d.%d.0/24", 11+i%89, i/89, 2*(i%100))))
	}

	for _, row := range []struct {
		name string
		list []v1alpha1.SourceRange
		deny func([]v1alpha1.SourceRange)
	}{
		{"by the service", denied, func(list []v1alpha1.SourceRange) {
			for name := range specs {
				var service v1alpha1.EdgeService
				l.Update(t, name, &service, func() { service.Spec.DeniedSourceRanges = list })
			}
		}},
		{"by the pool, among 10,000", manyMore, func(list []v1alpha1.SourceRange) {
			var pool v1alpha1.EdgePool
			l.Update(t, "guarded", &pool, func() { pool.Spec.DeniedSourceRanges = list })
		}},
	} {
		t.Run(row.name, func(t *testing.T) {
			var load lab.Load
			for _, addr := range addrs {
				l.Client.Get(lab.At(addr, 80), 8).AllAnswered(t) // the control
				load = append(load, l.Client.Hold(t, lab.At(addr, 80), 9, lab.Talk, lab.Push, lab.Datagrams))
			}
			// Beside other labs this may take longer than the second that the benchmark holds it to.
			row.deny(row.list)
			lab.Within(t, 20*time.Second, "the denied client gets no packet", func() error {
				heard := l.Client.Capture(t, "eth0", func(p lab.Packet) bool {
					return !p.Outgoing && slices.Contains(addrs, p.From.Addr()) && (p.Protocol == unix.IPPROTO_TCP || p.Protocol == unix.IPPROTO_UDP)
				})
				for _, addr := range addrs {
					l.Client.Send(lab.Requests{To: lab.At(addr, 80), Count: 8, Timeout: quietFor / 3})
				}
				if packets := heard.Packets(t); len(packets) > 0 {
					return fmt.Errorf("it got %d, the first from %s", len(packets), packets[0].From)
				}
				return nil
			})
			load.Check(quietFor).NoneAnswered(t)
			for _, addr := range addrs {
				other := lab.SecondClient.Like(addr)
				l.Client.Send(lab.Requests{To: lab.At(addr, 80), From: other, Count: 8}).AllAnswered(t)
			}
			for name := range specs {
				l.AwaitCondition(t, "EdgeService", name, "Programmed", metav1.ConditionTrue, "")
				awaitDenied(t, l, name, 16)
			}

			row.deny(nil)
			for _, addr := range addrs {
				lab.Eventually(t, "the client is served again", func() error {
					return l.Client.Send(lab.Requests{To: lab.At(addr, 80), Count: 16, Parallel: 16, Timeout: time.Second}).Err()
				})
			}
		})
	}
}

// deniesUntrackedSources has sockets that were answered before the edit, as open connections would be.
func deniesUntrackedSources(t *testing.T, l *lab.Lab) {
	spec := []string{"mode: Direct", "connectionTracking: Disabled", "ports: [{port: 80, protocol: UDP}]"}
	if l.Options.Dataplane == lab.IPTables {
		refusedOnIPTables(t, l, append(spec, "deniedSourceRanges: "+yamlList(l.Client.All()...))...)
		return
	}
	const name = "denying-untracked"
	pods := l.Pods(t, name, lab.Placement{"worker1": 1, "edge1": 1}, lab.DualStack).Pods()
	addrs := l.Expose(t, name, spec...)
	defer l.Delete(t, "EdgeService", name)
	awaitEachPod(t, l, addrs, lab.UDP, 80, pods...)
	var load lab.Load
	for _, addr := range addrs.All() {
		load = append(load, l.Client.Hold(t, lab.At(addr, 80), 16, lab.Datagrams))
	}
	ask := func(addr, from netip.Addr, timeout time.Duration) lab.Replies {
		return l.Client.Send(lab.Requests{To: lab.At(addr, 80), From: from, Protocol: lab.UDP, Count: 32, Parallel: 32, Timeout: timeout})
	}

	l.Expose(t, name, append(spec, "deniedSourceRanges: "+yamlList(l.Client.All()...))...)
	load.Check(quietFor).NoneAnswered(t)
	before := pods[0].Requests() + pods[1].Requests()
	for _, addr := range addrs.All() {
		ask(addr, l.Client.Like(addr), quietFor).NoneAnswered(t)
	}
	if reached := pods[0].Requests() + pods[1].Requests() - before; reached > 0 {
		t.Errorf("%d denied datagrams reached a pod", reached)
	}
	for _, addr := range addrs.All() {
		ask(addr, lab.SecondClient.Like(addr), 5*time.Second).AllAnswered(t)
	}
	awaitDenied(t, l, name, 64)

	l.Expose(t, name, spec...)
	awaitEachPod(t, l, addrs, lab.UDP, 80, pods...)
}

func awaitDenied(t *testing.T, l *lab.Lab, name string, atLeast float64) {
	t.Helper()
	lab.Eventually(t, name+" counts the packets that went unanswered", func() error {
		counted := 0.0
		for _, edge := range l.Edges() {
			counted += edge.Metric(t, "edgelb_service_denied_packets_total", `name="`+name+`"`)
		}
		if counted < atLeast {
			return fmt.Errorf("it counts %v, want at least %v", counted, atLeast)
		}
		return nil
	})
}

func overlapsAddresses(t *testing.T, l *lab.Lab, m mode) {
	name := m.name("moving")
	pods, old := exposePods(t, l, name, oneOnEachWorker, m.spec())
	next := lab.Addrs{V4: netip.MustParseAddr("203.0.113.200"), V6: old.V6}
	held := l.Client.Hold(t, old.Port(80), 20, lab.Talk, lab.Datagrams)
	stop := l.Client.KeepSending(t, lab.Requests{To: old.Port(80)})
	move := func(seconds int) lab.Addrs {
		return l.Expose(t, name, m.spec(), "addresses: "+yamlList(next.V4), fmt.Sprintf("renumbering: {overlapSeconds: %d}", seconds))
	}
	defer l.Delete(t, "EdgeService", name)

	if got := move(3600); got != next {
		t.Fatalf("the service moved to %v, want %v", got, next)
	}
	awaitOnly(t, l, next, pods.Pods()...)
	held.NoneBroken(t)
	stop().AllFrom(t, l.Client.V4)
	var service v1alpha1.EdgeService
	l.Get(t, name, &service)
	if retiring := service.Status.RetiringAddresses; len(retiring) != 1 || string(retiring[0].IP) != old.V4.String() || time.Until(retiring[0].Until.Time) < 50*time.Minute {
		t.Fatalf("the retiring addresses are %v", retiring)
	}

	// No edit follows this one, so the operator's own timer must end the overlap.
	move(int(time.Since(service.Status.RetiringAddresses[0].Since.Time).Seconds()) + 3)
	l.Router.AwaitRoute(t, old.V4)
	l.Client.Get(next.Port(80), 10).AllAnswered(t)
}
