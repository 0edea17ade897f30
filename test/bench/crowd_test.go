package bench

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/test/bench/load"
	"github.com/edgelb/edgelb/test/bench/report"
	"github.com/edgelb/edgelb/test/lab"
)

// A crowd is what a large edge holds. Half of its services are in each mode.
type crowd struct {
	services, dnatFlows, directFlows int
	// sustained is how long the Direct flows are timed without a pause.
	sustained time.Duration
}

// measureCrowd sets an edge with many services and UDP flows against one with few.
// That one's agent is frozen before the services are made, so the two can take turns.
func measureCrowd(t *testing.T, r *run) {
	const crowded, uncrowded = firstEdge, secondEdge
	g := startRig(t, r, tunnel, map[string]lab.FastPath{crowded: lab.FastPathAuto, uncrowded: lab.FastPathAuto})
	service := g.newService(t, "pods", nil, corev1.ProtocolUDP)
	dnat := g.exposeMany(t, service, v1alpha1.ModeDNAT, 0, 1)
	direct := g.exposeMany(t, service, v1alpha1.ModeDirect, 1, 1)

	column := func(metric report.Metric) func(report.Subject) report.Key {
		return func(subject report.Subject) report.Key {
			return report.Key{Metric: metric, Subject: subject, Size: r.crowd.services}
		}
	}
	floor := newLane(column(report.Uncrowded)("the floor"), g.endAtUplink(t, floorNode)(g.open(t, g.plainRouting(), model.UDP, r.flows).before), nil, uncounted)
	lanesOn := func(edge string, metric report.Metric, dnatFlows, directFlows int) []*lane {
		return slices.Concat(
			g.lanesOf(t, contender{g.direct(t, edge, direct...), report.DirectRequests, "", forwarded}, model.UDP, directFlows, floor, column(metric)),
			g.lanesOf(t, contender{g.dnat(t, edge, dnat...), report.DNATRequests, report.DNATReplies, forwarded}, model.UDP, dnatFlows, floor, column(metric)))
	}
	few := lanesOn(uncrowded, report.Uncrowded, r.flows, r.flows)
	prepare(t, few...)
	for _, node := range []string{uncrowded, podNode} {
		g.lab.Host(node).Agent.Signal(syscall.SIGSTOP)
		t.Cleanup(func() { g.lab.Host(node).Agent.Kill(t) })
	}

	half := r.crowd.services / 2
	dnat = append(dnat, g.exposeMany(t, service, v1alpha1.ModeDNAT, 2, half-1)...)
	direct = append(direct, g.exposeMany(t, service, v1alpha1.ModeDirect, half+1, half-1)...)
	for _, f := range []forwarder{g.dnat(t, crowded, dnat...), g.direct(t, crowded, direct...)} {
		g.awaitEach(t, f)
	}
	g.lab.Operator.Kill(t) // It would go on writing conditions.
	forgetFlows(t, g.lab.Host(crowded))

	many := lanesOn(crowded, report.Crowded, r.crowd.dnatFlows, r.crowd.directFlows)
	for _, l := range many {
		// In the order of their making, flows would lie side by side in memory.
		rand.Shuffle(len(l.frames), func(i, j int) { l.frames[i], l.frames[j] = l.frames[j], l.frames[i] })
		r.record(t, l.key.Subject, l.key.Size, samples{report.CrowdFlows: float64(len(l.frames))})
	}
	prepare(t, many...)
	g.race(t, slices.Concat([]*lane{floor}, few, many))
	if i := slices.IndexFunc(many, func(l *lane) bool { return l.key.Subject == report.DirectRequests }); i >= 0 {
		r.record(t, report.DirectSustained, r.crowd.services, samples{report.Crowded: g.meanCost(t, many[i]), report.CrowdFlows: float64(len(many[i].frames))})
	}

	// An edge that had left the fast path meanwhile would flatter the other.
	g.lab.Host(uncrowded).Agent.Signal(syscall.SIGCONT)
	sent := 0
	for _, l := range few {
		sent += l.sent
	}
	if taken := g.stations[uncrowded].counted(t, forwarded); taken < 0.9*float64(sent) {
		t.Errorf("the fast path of %s took %.0f of %d packets", uncrowded, taken, sent)
	}
}

// meanCost counts what a median leaves out: now and then a Direct flow's packet crosses the rules again.
func (g *rig) meanCost(t *testing.T, l *lane) float64 {
	var total, turns float64
	check(t, load.OnCore(g.lab.Router, load.Cores()[0], func() error {
		for start := time.Now(); turns == 0 || time.Since(start) < g.crowd.sustained; turns++ {
			each, err := l.send(20 * burst)
			floor, floorErr := l.floor.send(burst)
			if err := errors.Join(err, floorErr); err != nil {
				return err
			}
			total += each - floor
		}
		return nil
	}))
	return total / turns
}

// exposeMany makes EdgeServices of one Service, at consecutive addresses of the pool.
func (g *rig) exposeMany(t *testing.T, service string, mode v1alpha1.Mode, first, count int) []netip.AddrPort {
	targets := make([]netip.AddrPort, count)
	inParallel(t, count, func(i int) error {
		targets[i] = lab.At(nth(poolRange, 1+first+i), servicePort)
		return g.lab.Kube.Create(t.Context(), &v1alpha1.EdgeService{
			ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: fmt.Sprint("crowd-", first+i)},
			Spec: v1alpha1.EdgeServiceSpec{
				Backends: []v1alpha1.Backend{{Service: service}}, Mode: mode, Addresses: []v1alpha1.IPAddress{v1alpha1.IPAddress(targets[i].Addr().String())},
			},
		})
	})
	return targets
}

// awaitEach waits for the targets, some at a time, so that the tries leave few flows behind.
func (g *rig) awaitEach(t *testing.T, f forwarder) {
	for some := range slices.Chunk(f.targets, 100) {
		f.targets = some
		lab.Within(t, startLimit, f.Name+" forwards", func() error {
			_, err := g.begin(f, model.UDP, len(some))
			return err
		})
	}
}
