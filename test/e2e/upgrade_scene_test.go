//go:build upgrade

package e2e

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/test/lab"
)

// upgradeMix is opened to every service at every step, and held to the end.
var upgradeMix = lab.Mix{lab.Idle: 6, lab.Talk: 2, lab.Datagrams: 2}

// upgradeScene is a lab with a service for each feature whose rules or stored form may differ between versions.
type upgradeScene struct {
	*lab.Lab
	services []*upgradeService
	// growing get a pod before an edge fails, so that hashing alone would lose their flows.
	growing []*lab.Service
	sticky  []*lab.Service
}

type upgradeService struct {
	lab.Addrs
	name string
	mode v1alpha1.Mode
	port uint16
	// guarded admits the client's first address only.
	guarded bool
	// feature checks new connections to one address.
	feature func(to netip.AddrPort)
	held    lab.Load
	// withdrawals are those of the IPv4 route. BIRD deletes an IPv6 route to change it.
	withdrawals *atomic.Int64
}

func startUpgradeScene(t *testing.T, options lab.Options) *upgradeScene {
	options.NoPeers = true
	s := &upgradeScene{Lab: lab.Start(t, options)}
	s.PeerWithBFD(t)
	s.watchAddresses(t, &v1alpha1.EdgeServiceList{})
	s.watchAddresses(t, &corev1.ServiceList{})
	// Its addresses are freed below, so that any which were allocated anew would move there.
	exposePods(t, s.Lab, "vacant", oneOnEachWorker)

	for _, mode := range []v1alpha1.Mode{v1alpha1.ModeDNAT, v1alpha1.ModeDirect} {
		if mode == v1alpha1.ModeDirect && options.Dataplane == lab.IPTables {
			continue
		}
		plain, _ := s.add(t, "plain", mode, onEdgeAndWorkers)
		s.growing = append(s.growing, plain)
		_, guarded := s.add(t, "guarded", mode, oneOnEachWorker, fmt.Sprintf(`sourceRanges: ["%s/32", "%s/128"]`, s.Client.V4, s.Client.V6))
		guarded.guarded = true
		s.addWeighted(t, mode)
		s.addSticky(t, mode)
	}
	s.add(t, "plain", v1alpha1.ModeMasquerade, oneOnEachWorker)

	_, shared := s.add(t, "shared", v1alpha1.ModeDNAT, oneOnEachWorker, "sharingKey: front")
	if sharer := s.addLoadBalancer(t, "sharer", 81, map[string]string{v1alpha1.AnnotationSharingKey: "front"}); sharer.Addrs != shared.Addrs {
		t.Fatalf("the services of one key have the addresses %v and %v", shared.Addrs, sharer.Addrs)
	}
	// With its pool gone, nothing but the stored grant gives this one its address.
	s.Apply(t, `{kind: EdgePool, metadata: {name: retired}, spec: {addresses: ["198.18.0.0/28", "2001:db8:200::/124"]}}`)
	s.addLoadBalancer(t, "stranded", 80, map[string]string{v1alpha1.AnnotationPool: "retired"})
	s.Delete(t, "EdgePool", "retired")

	s.Delete(t, "EdgeService", "vacant")
	s.check(t)
	return s
}

// track returns when the service works. Unless it has a feature, it must reach all of the pods.
func (s *upgradeScene) track(t *testing.T, service *upgradeService, pods *lab.Service) *upgradeService {
	if service.feature == nil {
		service.feature = func(to netip.AddrPort) { s.Client.AwaitPods(t, to, pods.Pods()...) }
	}
	for _, addr := range service.All() {
		s.Router.AwaitRoute(t, addr, s.Edges()...)
		service.feature(lab.At(addr, service.port))
	}
	service.withdrawals = s.Router.CountDeletions(t, service.V4)
	s.services = append(s.services, service)
	return service
}

func (s *upgradeScene) add(t *testing.T, name string, mode v1alpha1.Mode, placement lab.Placement, spec ...string) (*lab.Service, *upgradeService) {
	name += "-" + strings.ToLower(string(mode))
	pods := s.Pods(t, name, placement, lab.DualStack)
	return pods, s.track(t, &upgradeService{Addrs: s.Expose(t, name, append(spec, "mode: "+string(mode))...), name: name, mode: mode, port: 80}, pods)
}

// addWeighted keeps the weights small, because the release's rules grow with them.
func (s *upgradeScene) addWeighted(t *testing.T, mode v1alpha1.Mode) {
	name := "weighted-" + strings.ToLower(string(mode))
	heavy, light := s.Pods(t, name, lab.Placement{"worker1": 1}, lab.DualStack), s.Pods(t, name+"-light", oneOnEachWorker, lab.DualStack)
	addrs := s.Expose(t, name, "mode: "+string(mode), fmt.Sprintf("backends: [{service: %s, weight: 3}, {service: %[1]s-light, weight: 1}]", name))
	shares := map[string]float64{heavy.Pods()[0].Name: 6, light.Pods()[0].Name: 1, light.Pods()[1].Name: 1}
	awaitOnly(t, s.Lab, addrs, append(heavy.Pods(), light.Pods()...)...)
	feature := func(to netip.AddrPort) { s.Client.Get(to, 200).InProportion(t, shares) }
	s.track(t, &upgradeService{Addrs: addrs, name: name, mode: mode, port: 80, feature: feature}, nil)
}

// addSticky binds some sources and then adds pods, so that only the nodes' memory keeps them where they are.
func (s *upgradeScene) addSticky(t *testing.T, mode v1alpha1.Mode) {
	name := "sticky-" + strings.ToLower(string(mode))
	pods, addrs := exposePods(t, s.Lab, name, oneOnEachWorker, "mode: "+string(mode))
	s.Expose(t, name, "mode: "+string(mode), "sessionAffinity: {}")
	sources := append(s.Client.All(), lab.SecondClient.All()...)
	for i := range 8 {
		sources = append(sources, netip.AddrFrom4([4]byte{198, 51, 100, byte(100 + i)}))
		s.Client.IP(t, fmt.Sprintf("address replace %s/24 dev eth0", sources[len(sources)-1]))
	}
	ask := func(source netip.Addr, count int) lab.Replies {
		return s.Client.Send(lab.Requests{To: lab.At(addrs.Like(source), 80), From: source, Count: count, Parallel: 1})
	}
	bound := map[netip.Addr]*lab.Pod{}
	for _, source := range sources {
		lab.Eventually(t, fmt.Sprint(source, " keeps to one pod through both edges"), func() error {
			replies := ask(source, 32)
			bound[source] = pods.Pods()[max(0, slices.IndexFunc(pods.Pods(), func(pod *lab.Pod) bool { return pod.Name == replies[0].Pod }))]
			return replies.Reached(bound[source])
		})
	}
	pods.Scale(t, lab.Placement{"worker1": 2, "worker2": 3})
	s.sticky = append(s.sticky, pods)
	s.track(t, &upgradeService{Addrs: addrs, name: name, mode: mode, port: 80, feature: func(to netip.AddrPort) {
		for source, pod := range bound {
			if source.Is4() != to.Addr().Is4() {
				continue
			}
			if err := ask(source, 8).Reached(pod); err != nil {
				t.Errorf("%s has lost its affinity at %s: %v", source, name, err)
			}
		}
	}}, nil)
}

// shrinkSticky lets the hash alone find each source's pod again. On nftables the release cannot read this version's memory of them.
func (s *upgradeScene) shrinkSticky(t *testing.T) {
	for _, pods := range s.sticky {
		// UDP has an affinity of its own, which may be to a pod that goes.
		s.load().ForgetDatagrams(slices.DeleteFunc(pods.Pods(), func(pod *lab.Pod) bool { return strings.HasSuffix(pod.Name, "-0") })...)
		pods.Scale(t, oneOnEachWorker)
	}
}

func (s *upgradeScene) addLoadBalancer(t *testing.T, name string, port uint16, annotations map[string]string) *upgradeService {
	pods := s.Pods(t, name, oneOnEachWorker, lab.DualStack, lab.Edit(func(object *corev1.Service) {
		object.Annotations, object.Spec.Type, object.Spec.LoadBalancerClass = annotations, corev1.ServiceTypeLoadBalancer, new(v1alpha1.DefaultLoadBalancerClass)
		for i := range object.Spec.Ports {
			object.Spec.Ports[i].Port = int32(port)
		}
	}))
	service := &upgradeService{name: name, mode: v1alpha1.ModeDNAT, port: port}
	lab.Eventually(t, name+" has both its addresses", func() error {
		s.Get(t, name, pods.Object)
		addresses := grantedAddresses(pods.Object)
		if len(addresses) != 2 {
			return fmt.Errorf("its status is %+v", pods.Object.Status)
		}
		service.V4, service.V6 = addresses[0], addresses[1]
		return nil
	})
	return s.track(t, service, pods)
}

func grantedAddresses(object any) (addresses []netip.Addr) {
	switch object := object.(type) {
	case *corev1.Service:
		for _, ingress := range object.Status.LoadBalancer.Ingress {
			addresses = append(addresses, netip.MustParseAddr(ingress.IP))
		}
	case *v1alpha1.EdgeService:
		for _, address := range object.Status.Addresses {
			addresses = append(addresses, netip.MustParseAddr(string(address.IP)))
		}
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return addresses
}

// watchAddresses fails the test if an object that has addresses ever shows others, or none, even for one write.
func (s *upgradeScene) watchAddresses(t *testing.T, kind client.ObjectList) {
	var watcher sync.WaitGroup
	t.Cleanup(watcher.Wait)
	watcher.Go(func() {
		known := map[string][]netip.Addr{}
		// A watch ends at the client's timeout, and when its CRD changes.
		for ctx := t.Context(); ctx.Err() == nil; {
			watch, err := s.Kube.Watch(ctx, kind)
			if err != nil {
				if ctx.Err() == nil {
					t.Errorf("watching %T: %v", kind, err)
				}
				return
			}
			for event := range watch.ResultChan() {
				if object, ok := event.Object.(client.Object); ok {
					before, now := known[object.GetName()], grantedAddresses(object)
					if known[object.GetName()] = now; before != nil && !slices.Equal(before, now) {
						t.Errorf("%s went from %v to %v", object.GetName(), before, now)
					}
				}
			}
		}
	})
}

// awaitOperator waits until the operator grants addresses, which shows that it has read all earlier grants.
func (s *upgradeScene) awaitOperator(t *testing.T) {
	name := fmt.Sprint("new-", s.Operator.PID())
	for _, addr := range s.Expose(t, name, "backends: [{service: vacant}]").All() {
		if i := slices.IndexFunc(s.services, func(other *upgradeService) bool { return other.Like(addr) == addr }); i >= 0 {
			t.Fatalf("a new service got %s, which %s holds", addr, s.services[i].name)
		}
	}
	s.Delete(t, "EdgeService", name)
}

func (s *upgradeScene) load() (all lab.Load) {
	for _, service := range s.services {
		all = append(all, service.held...)
	}
	return all
}

func (s *upgradeScene) awaitRoutes(t *testing.T, edges ...*lab.Host) {
	t.Helper()
	for _, service := range s.services {
		for _, addr := range service.All() {
			s.Router.AwaitRoute(t, addr, edges...)
		}
	}
}

// check judges the old connections and new ones, and holds some more.
func (s *upgradeScene) check(t *testing.T) {
	t.Helper()
	s.awaitRoutes(t, s.Edges()...)
	for _, service := range s.services {
		if count := service.withdrawals.Load(); count > 0 {
			t.Errorf("the router lost its route to %s %d times", service.name, count)
		}
		for _, addr := range service.All() {
			service.feature(lab.At(addr, service.port))
		}
		if service.mode == v1alpha1.ModeMasquerade {
			continue // Its connections end with their edge.
		}
		for _, held := range s.Client.HoldMix(t, service.Addrs, service.port, upgradeMix) {
			held.Replies().AllFrom(t, lab.Load{held}.Sources()[0].Addr())
			service.held = append(service.held, held)
		}
	}
	s.awaitCopies(t)
	if s.load().NoneBroken(t); t.Failed() {
		t.FailNow()
	}
}

// awaitCopies waits until every edge could take every held connection.
func (s *upgradeScene) awaitCopies(t *testing.T) {
	t.Helper()
	for _, edge := range s.Edges() {
		direct := 0
		for _, service := range s.services {
			sources := service.held.Sources()
			if service.mode == v1alpha1.ModeDirect {
				direct += len(sources)
				continue
			}
			lab.Eventually(t, edge.Name+" knows the flows to "+service.name, func() error {
				entries := strings.Join(append(edge.Conntrack(t, service.V4), edge.Conntrack(t, service.V6)...), "")
				for _, from := range sources {
					if flow := fmt.Sprintf("dst=%s sport=%d dport=%d ", service.Like(from.Addr()), from.Port(), service.port); !strings.Contains(entries, flow) {
						return fmt.Errorf("it lacks %s", flow)
					}
				}
				return nil
			})
		}
		if direct > 0 {
			lab.Eventually(t, edge.Name+" has pinned the Direct flows", func() error {
				if pins := (&failoverService{direct: true}).flowsKnownTo(t, edge); pins < direct {
					return fmt.Errorf("it has %d of %d", pins, direct)
				}
				return nil
			})
		}
	}
}

// keepConnecting opens connections to every address until judge is called. Each must
// be answered, and none from a source that is shut out, however the rules are rewritten meanwhile.
func (s *upgradeScene) keepConnecting(t *testing.T) (judge func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var senders sync.WaitGroup
	t.Cleanup(senders.Wait)
	keep := func(requests lab.Requests, verdict func(lab.Replies, lab.T)) func() {
		var replies lab.Replies
		senders.Go(func() {
			for pace := time.Tick(100 * time.Millisecond); len(replies) == 0 || ctx.Err() == nil; <-pace {
				replies = append(replies, s.Client.Send(requests)...)
			}
		})
		return func() { verdict(replies, t) }
	}
	var verdicts []func()
	for _, service := range s.services {
		for _, addr := range service.All() {
			to := lab.At(addr, service.port)
			verdicts = append(verdicts, keep(lab.Requests{To: to}, lab.Replies.AllAnswered))
			if service.guarded {
				stranger := lab.Requests{To: to, From: lab.SecondClient.Like(addr), Count: 4, Timeout: 100 * time.Millisecond}
				verdicts = append(verdicts, keep(stranger, lab.Replies.NoneAnswered))
			}
		}
	}
	return func() {
		cancel()
		senders.Wait()
		for _, verdict := range verdicts {
			verdict()
		}
	}
}

// failEdge silences an edge until the other has carried every connection, but for those to the edge's own pods.
func (s *upgradeScene) failEdge(t *testing.T, edge *lab.Host) {
	for _, service := range s.growing {
		service.Add(t, "worker2")
		s.load().ForgetDatagrams(slices.DeleteFunc(service.Pods(), func(pod *lab.Pod) bool { return pod.Node != edge })...)
	}
	for _, service := range s.services {
		service.feature(service.Port(service.port))
	}
	edge.Cut(t)
	s.awaitRoutes(t, slices.DeleteFunc(s.Edges(), func(other *lab.Host) bool { return other == edge })...)
	s.load().Without(edge).NoneBroken(t)
	edge.Restore(t)
	for _, node := range s.Nodes() {
		(&failoverScene{Lab: s.Lab}).awaitStatus(t, node, "reaches all nodes", func(status v1alpha1.EdgeNodeStatus) bool { return len(status.Unreachable) == 0 })
	}
}
