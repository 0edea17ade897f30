package operator

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/test/lab"
)

// grants returns each EdgeService's address, and fails if one is given twice.
func (n tenant) grants() map[string]v1alpha1.IPAddress {
	n.Helper()
	var list v1alpha1.EdgeServiceList
	must(n.T, n.Kube.List(n.Context(), &list, client.InNamespace(n.name)))
	grants, holders := map[string]v1alpha1.IPAddress{}, map[v1alpha1.IPAddress]string{}
	for _, service := range list.Items {
		for _, allocated := range service.Status.Addresses {
			if other, taken := holders[allocated.IP]; taken {
				n.Fatalf("%s and %s both have %s", other, service.Name, allocated.IP)
			}
			grants[service.Name], holders[allocated.IP] = allocated.IP, service.Name
		}
	}
	return grants
}

func (n tenant) createMany(from, to int) {
	var group errgroup.Group
	group.SetLimit(4)
	for i := from; i < to; i++ {
		group.Go(func() error {
			return n.Kube.Create(n.Context(), &v1alpha1.EdgeService{
				ObjectMeta: metav1.ObjectMeta{Namespace: n.name, Name: fmt.Sprint("s", i)},
				Spec:       v1alpha1.EdgeServiceSpec{Backends: []v1alpha1.Backend{{Service: "web"}}},
			})
		})
	}
	must(n.T, group.Wait())
}

func (n tenant) awaitUsed(count int64) {
	n.Helper()
	awaitEqual(n.T, "the pool's use", count, func() int64 {
		var pool v1alpha1.EdgePool
		n.Get(n, n.name, &pool)
		return pool.Status.Used
	})
}

func awaitLeading(t *testing.T, operator *lab.Process) {
	t.Helper()
	awaitEqual(t, "the operator's leading", true, func() bool { return strings.Contains(operator.Log(), "operator is leading") })
}

func (c cluster) testLeaderChange(t *testing.T) {
	n := c.tenant(t, "many", "10.8.0.1-10.8.3.238") // 1,000 that do not end in .0 or .255
	c.Operator.Stop(t)
	first := c.Control.Spawn(t, "first", append(slices.Clone(c.Operator.Args), "--lease-duration=5s")...)
	awaitLeading(t, first)
	second := c.Control.Spawn(t, "second", append(slices.Clone(c.Operator.Args), "--http-address=127.0.0.1:8483")...)

	// The leader freezes with work in hand, and wakes after its successor has taken over.
	n.createMany(0, 500)
	first.Signal(syscall.SIGSTOP)
	before := n.grants()
	n.createMany(500, 1000)
	awaitLeading(t, second)
	first.Signal(syscall.SIGCONT)
	n.awaitUsed(1000)
	awaitEqual(t, "the count of addresses", 1000, func() int { return len(n.grants()) })
	full := n.grants()
	for name, address := range before {
		if full[name] != address {
			t.Errorf("%s moved from %s to %s", name, address, full[name])
		}
	}

	// The pool is full, and a service waits that a new leader comes to first.
	n.edgeService("a-waiting")
	n.await("a-waiting", "Ready", no, "PoolExhausted")
	first.Stop(t)
	second.Stop(t)
	var lease coordinationv1.Lease
	if c.Get(t, lab.Namespace+"/edgelb-operator", &lease); ptr.Deref(lease.Spec.HolderIdentity, "") != "" {
		t.Errorf("%s still holds the lease", *lease.Spec.HolderIdentity)
	}
	n.edgeService("a-waiting", "mode: Masquerade")
	c.Operator.Start(t)
	n.await("a-waiting", "Ready", no, "PoolExhausted")
	if !maps.Equal(full, n.grants()) {
		t.Error("addresses moved in a restart")
	}
	c.Delete(t, "EdgeService", "many/s7")
	n.holds("a-waiting", string(full["s7"]), webPorts)
	n.awaitUsed(1000)
}

var (
	writeCounts     = regexp.MustCompile(`(?m)^apiserver_request_total\{.*resource="(edge\w+|services|secrets|configmaps|events)".*verb="(POST|PUT|PATCH|APPLY|DELETE)".*$`)
	reconcileCounts = regexp.MustCompile(`(?m)^controller_runtime_reconcile_total\{controller="service",result="success"\} (\d+)$`)
)

func (c cluster) testIdle(t *testing.T) {
	writes := func() string {
		metrics, err := c.Kubectl("", "get", "--raw", "/metrics")
		must(t, err)
		return strings.Join(writeCounts.FindAllString(metrics, -1), "\n")
	}
	// settled waits until the operator has nothing left to do, and returns how much it did.
	settled := func() (count int) {
		last, since := -1, time.Now()
		awaitEqual(t, "being idle", true, func() bool {
			_, metrics, _ := c.Control.Fetch("http://127.0.0.1:8482/metrics")
			if match := reconcileCounts.FindStringSubmatch(metrics); match != nil {
				_, _ = fmt.Sscan(match[1], &count) // the pattern admits only digits
			}
			if count != last {
				last, since = count, time.Now()
			}
			return count >= 1000 && time.Since(since) > time.Second
		})
		return count
	}
	idle := settled()
	n := tenant{cluster: c, T: t, name: "many"}
	n.edgeService("s1", "ports: [{port: 8080, servicePort: 80}]")
	n.await("s1", "Allocated", yes, "")
	if cost := settled() - idle; cost > 10 {
		t.Errorf("one edit among 1,000 services cost %d reconciles", cost)
	}

	before := writes()
	c.Operator.Restart(t)
	settled()
	if after := writes(); before == "" || after != before {
		t.Errorf("a new leader, with nothing to change, wrote:\n%s\nbefore:\n%s", after, before)
	}
}
