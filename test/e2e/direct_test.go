package e2e

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/test/lab"
)

func TestDirect(t *testing.T) {
	t.Parallel()
	s := directScene{lab.Start(t, lab.Options{Dataplanes: map[string]string{"worker2": lab.IPTables}})}
	t.Run("pods 3 and 1", s.spread)
	t.Run("weights follow the pods", s.weightsFollow)
	t.Run("counts above 256", s.largeCounts)
	t.Run("pods on an edge", s.podsOnAnEdge)
	t.Run("source ranges", s.sourceRanges)
	t.Run("session affinity", s.sessionAffinity)
	t.Run("an edge may probe the pods, on their port only", s.admitsProbes)
	t.Run("an address cannot be shared", s.notShared)
	t.Run("new connections wait for deleted policy rules", s.waitsForPolicyRules)
	t.Run("a client uses an abandoned connection's port again", s.reusesPorts)
	t.Run("connections survive a change of weights", func(t *testing.T) {
		s.changeWeights(t, "pinned").NoneBroken(t)
	})
	t.Run("without pins they do not", func(t *testing.T) {
		for _, edge := range s.Edges() {
			edge.Agent.Args = append(edge.Agent.Args, "--pin-flows=false")
			edge.Agent.Restart(t)
			edge.AwaitAgent(t)
		}
		broken := len(s.changeWeights(t, "unpinned").Check(3 * time.Second).Failed())
		if t.Logf("%d of 500 connections broke", broken); broken < 50 {
			t.Errorf("only %d connections broke, so the test with pins proves little", broken)
		}
	})
	t.Run("an old kernel says what is lost", s.oldKernel)
}

type directScene struct{ *lab.Lab }

// admitsProbes has few pods on one node and many on another, since they are admitted in different ways.
func (s directScene) admitsProbes(t *testing.T) {
	service, _ := exposePods(t, s.Lab, "probed", lab.Placement{"worker1": 5, "worker2": 1, "edge2": 1}, "mode: Direct")
	defer s.Delete(t, "EdgeService", "probed")
	edge := s.Host("edge1")
	marks, _ := model.NewMarks(model.DefaultMarkMask, model.DefaultMasqueradeBit)
	probe := func(to netip.AddrPort, timeout time.Duration) error {
		dialer := net.Dialer{Timeout: timeout, LocalAddr: &net.TCPAddr{IP: edge.Like(to.Addr()).AsSlice()}}
		dialer.Control = func(_, _ string, raw syscall.RawConn) (err error) {
			_ = raw.Control(func(fd uintptr) {
				err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_MARK, int(marks.Owned(marks.Steer())))
			})
			return err
		}
		return edge.Do(func() error {
			conn, err := dialer.Dial("tcp", to.String())
			if err != nil {
				return err
			}
			return conn.Close()
		})
	}
	for _, pod := range service.Pods() {
		for _, addr := range pod.All() {
			if err := probe(lab.At(addr, lab.PodPort), 5*time.Second); err != nil {
				t.Errorf("the probe of %s: %v", pod.Name, err)
			}
			// The pod would refuse it.
			if err := probe(lab.At(addr, 9), quietFor/3); !os.IsTimeout(err) {
				t.Errorf("another port of %s gave %v, want silence", pod.Name, err)
			}
		}
	}
}

// awaitNextHops waits until each edge's kernel route to the address has these weights, in order of node name.
func (s directScene) awaitNextHops(t *testing.T, address netip.Addr, want ...int) {
	t.Helper()
	type hop struct {
		Gateway netip.Addr
		Weight  int
	}
	family := "-6"
	if address.Is4() {
		family = "-4"
	}
	for _, edge := range s.Edges() {
		lab.Eventually(t, fmt.Sprintf("%s weighs %s as %v", edge, address, want), func() error {
			var routes []struct {
				Gateway  netip.Addr
				NextHops []hop
			}
			listing := edge.Run(t, "ip", family, "-json", "route", "show", "table", "all", address.String())
			if err := json.Unmarshal([]byte(listing), &routes); err != nil {
				return err
			}
			var hops []hop
			for _, route := range routes {
				if hops = append(hops, route.NextHops...); route.Gateway.IsValid() {
					hops = append(hops, hop{route.Gateway, 1})
				}
			}
			slices.SortFunc(hops, func(a, b hop) int { return a.Gateway.Compare(b.Gateway) })
			var got []int
			for _, h := range hops {
				got = append(got, h.Weight)
			}
			if err := inProportion(got, want); err != nil {
				return fmt.Errorf("%w: %s", err, listing)
			}
			return nil
		})
	}
}

func (s directScene) spread(t *testing.T) {
	s.Pods(t, "web", lab.Placement{"worker1": 3, "worker2": 1}, lab.DualStack)
	for _, address := range s.Expose(t, "web", "mode: Direct").All() {
		s.awaitNextHops(t, address, 3, 1)
		to, client := lab.At(address, 80), s.Client.Like(address)
		var captures []*lab.Capture
		for _, edge := range s.Edges() {
			captures = append(captures, edge.Capture(t, "", func(p lab.Packet) bool { return p.From.Addr() == client || p.To.Addr() == client }))
		}
		for _, replies := range []lab.Replies{s.Client.Get(to, 600), s.Client.Ask(to, 600)} {
			replies.AllFrom(t, client)
			replies.EvenAcross(t, 4)
		}
		for i, edge := range s.Edges() {
			packets := captures[i].Packets(t)
			if len(packets) == 0 {
				t.Errorf("%s carried no request", edge)
			}
			if j := slices.IndexFunc(packets, func(p lab.Packet) bool { return p.To.Addr() == client }); j >= 0 {
				t.Errorf("a reply from %s crossed %s", packets[j].From, edge)
			}
		}
		s.echoLargeDatagrams(t, to)
		if err := s.Client.Upload(to, 2<<20); err != nil {
			t.Error(err)
		}
		if err := s.Client.Download(to, 2<<20); err != nil {
			t.Error(err)
		}
		for _, edge := range s.Edges() {
			if entries := edge.Conntrack(t, address); len(entries) > 0 {
				t.Errorf("%s tracks %d flows, such as %s", edge, len(entries), entries[0])
			}
		}
	}
}

func (s directScene) echoLargeDatagrams(t *testing.T, to netip.AddrPort) {
	t.Helper()
	datagram := append([]byte(lab.EchoPrefix), make([]byte, 5000)...)
	for range 8 {
		_, _ = rand.Read(datagram[len(lab.EchoPrefix):])
		conn := s.Client.Dial(t, "udp", to)
		// An IPv6 sender may first have to learn the tunnel's MTU, and loses a datagram by it.
		lab.Within(t, 5*time.Second, "5 kB come back whole from "+to.String(), func() error {
			_ = conn.SetDeadline(time.Now().Add(500 * time.Millisecond))
			if _, err := conn.Write(datagram); err != nil {
				return err
			}
			echo := make([]byte, 2*len(datagram))
			n, err := conn.Read(echo)
			if err == nil && !bytes.Equal(echo[:n], datagram) {
				return fmt.Errorf("%d other bytes came", n)
			}
			return err
		})
	}
}

func (s directScene) weightsFollow(t *testing.T) {
	service := s.Pods(t, "shrinking", lab.Placement{"worker1": 3, "worker2": 1})
	web := s.Expose(t, "shrinking", "mode: Direct")
	s.awaitNextHops(t, web.V4, 3, 1)

	service.Scale(t, lab.Placement{"worker1": 1, "worker2": 1})
	s.awaitNextHops(t, web.V4, 1, 1)
	s.Client.AwaitPods(t, web.Port(80), service.Pods()...)
	s.Client.Get(web.Port(80), 400).EvenAcross(t, 2)

	service.Scale(t, lab.Placement{"worker2": 1})
	s.awaitNextHops(t, web.V4, 1)
	s.Client.Get(web.Port(80), 50).EvenAcross(t, 1)

	service.Scale(t, nil)
	s.Router.AwaitRoute(t, web.V4)
	s.awaitNextHops(t, web.V4)
}

// largeCounts lists endpoints that have no pod: only the route is judged.
func (s directScene) largeCounts(t *testing.T) {
	s.Pods(t, "crowd", nil)
	var endpoints []string
	for node, count := range map[int]int{1: 600, 2: 200} {
		for i := range count {
			endpoints = append(endpoints, fmt.Sprintf("{addresses: [10.244.%d.%d], nodeName: worker%d}", 100+10*node+i/200, 1+i%200, node))
		}
	}
	s.Apply(t, fmt.Sprintf(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4,
		metadata: {name: crowd-more, labels: {kubernetes.io/service-name: crowd}},
		ports: [{name: http, port: 8080}, {name: udp, port: 8080, protocol: UDP}], endpoints: [%s]}`, strings.Join(endpoints, ",")))
	s.awaitNextHops(t, s.Expose(t, "crowd", "mode: Direct").V4, 3, 1)
	s.Delete(t, "EdgeService", "crowd")
}

func (s directScene) podsOnAnEdge(t *testing.T) {
	s.Pods(t, "mixed", lab.Placement{"edge1": 2, "worker1": 1}, lab.DualStack)
	for _, address := range s.Expose(t, "mixed", "mode: Direct").All() {
		to := lab.At(address, 80)
		for _, replies := range []lab.Replies{s.Client.Get(to, 450), s.Client.Ask(to, 450)} {
			replies.AllFrom(t, s.Client.Like(address))
			replies.EvenAcross(t, 3)
		}
		s.echoLargeDatagrams(t, to)
	}
}

// waitsForPolicyRules freezes the agents, so that they cannot repair the rules before the packets come.
func (s directScene) waitsForPolicyRules(t *testing.T) {
	_, direct := exposePods(t, s.Lab, "waiting-direct", oneOnEachWorker, "mode: Direct")
	_, dnat := exposePods(t, s.Lab, "waiting-dnat", oneOnEachWorker)
	signalEdges := func(signal syscall.Signal) {
		for _, edge := range s.Edges() {
			edge.Agent.Signal(signal)
		}
	}
	signalEdges(syscall.SIGSTOP)
	defer signalEdges(syscall.SIGCONT)
	for _, edge := range s.Edges() {
		removeRoutes(t, edge)
	}
	var waiting sync.WaitGroup
	addresses := append(direct.All(), dnat.All()...)
	replies := make([]lab.Replies, len(addresses))
	for i, address := range addresses {
		waiting.Go(func() { replies[i] = s.Client.Get(lab.At(address, 80), 8) })
	}
	for _, address := range direct.All() {
		s.Client.Send(lab.Requests{To: lab.At(address, 80), Count: 8, Timeout: quietFor / 3}).AllTimedOut(t)
	}
	signalEdges(syscall.SIGCONT)
	waiting.Wait()
	slices.Concat(replies...).AllAnswered(t)
}

func (s directScene) sourceRanges(t *testing.T) {
	s.Pods(t, "guarded", lab.Placement{"edge1": 1, "worker1": 1}, lab.DualStack)
	web := s.Expose(t, "guarded", "mode: Direct", fmt.Sprintf(`sourceRanges: ["%s", "%s"]`, hostRoute(s.Client.V4), hostRoute(s.Client.V6)))
	for _, address := range web.All() {
		for _, protocol := range []lab.Protocol{lab.TCP, lab.UDP} {
			requests := lab.Requests{To: lab.At(address, 80), Protocol: protocol, Count: 32, Parallel: 32}
			s.Client.Send(requests).AllFrom(t, s.Client.Like(address))
			requests.From, requests.Timeout = lab.SecondClient.Like(address), 250*time.Millisecond
			s.Client.Send(requests).NoneAnswered(t)
		}
	}
}

func (s directScene) sessionAffinity(t *testing.T) {
	service := s.Pods(t, "sticky", lab.Placement{"worker1": 2, "worker2": 2}, lab.DualStack)
	web := s.Expose(t, "sticky", "mode: Direct", "sessionAffinity: {timeoutSeconds: 600}")
	var sources []netip.Addr
	for i := range 24 {
		sources = append(sources, netip.AddrFrom4([4]byte{198, 51, 100, byte(100 + i)}))
		s.Client.IP(t, fmt.Sprintf("address add %s/24 dev eth0", sources[i]))
	}
	sources = append(sources, s.Client.V6, lab.SecondClient.V6)

	// Each source's connections cross both edges.
	podOf, nodes := map[netip.Addr]string{}, map[string]bool{}
	ask := func() {
		for _, source := range sources {
			replies := s.Client.Send(lab.Requests{To: lab.At(web.Like(source), 80), From: source, Count: 12, Parallel: 1})
			replies.AllFrom(t, source)
			if podOf[source] == "" {
				podOf[source] = replies[0].Pod
			}
			if counts := replies.ByPod(); counts[podOf[source]] != len(replies) {
				t.Errorf("%s belongs to %s, and reached %v", source, podOf[source], counts)
			}
			nodes[strings.Split(podOf[source], "-")[1]] = true
		}
	}
	if ask(); len(nodes) != 2 {
		t.Errorf("all sources went to %v", nodes)
	}
	service.Scale(t, lab.Placement{"worker1": 2, "worker2": 4})
	s.awaitNextHops(t, web.V4, 1, 2)
	s.awaitNextHops(t, web.V6, 1, 2)
	ask()
}

func (s directScene) notShared(t *testing.T) {
	err := s.TryApply(lab.EdgeServiceManifest("shared", "mode: Direct", "sharingKey: mail"))
	if err == nil || !strings.Contains(err.Error(), "sharingKey cannot be used in mode Direct") {
		t.Errorf("got %v", err)
	}
}

// changeWeights opens 500 connections at 3:1, and returns them at 1:3. The pods that leave still serve.
func (s directScene) changeWeights(t *testing.T, name string) *lab.Held {
	service := s.Pods(t, name, lab.Placement{"worker1": 3, "worker2": 1})
	web := s.Expose(t, name, "mode: Direct")
	s.awaitNextHops(t, web.V4, 3, 1)
	held := s.Client.Hold(t, web.Port(80), 500, lab.Talk, lab.Idle, lab.Idle, lab.Push)
	held.Replies().EvenAcross(t, 4)

	for _, pod := range service.Pods()[:2] {
		pod.SetState(t, lab.Terminating)
		service.Add(t, "worker2")
	}
	s.awaitNextHops(t, web.V4, 1, 3)
	s.Client.AwaitPods(t, web.Port(80), service.Pods()[2:]...)
	return held
}

// oldKernel hides from an edge's agent first the hash seed's sysctl, if this kernel has one, and then the egress hook.
func (s directScene) oldKernel(t *testing.T) {
	s.Pods(t, "old", lab.Placement{"worker1": 1, "worker2": 1})
	web, edge := s.Expose(t, "old", "mode: Direct"), s.Host("edge1")
	servesWithout := func(lost string) {
		t.Helper()
		s.AwaitCondition(t, "EdgeService", "old", "Degraded", metav1.ConditionTrue, lost)
		s.Router.AwaitRoute(t, web.V4, s.Edges()...)
		s.Client.Get(web.Port(80), 100).EvenAcross(t, 2)
	}
	restart := func() {
		t.Helper()
		edge.Agent.Stop(t)
		edge.RunCleanup(t)
		edge.Agent.Start(t)
		edge.AwaitAgent(t)
	}
	usual := edge.Agent.Args
	if _, err := os.Stat("/proc/sys/net/ipv4/fib_multipath_hash_seed"); err == nil {
		if degraded, err := s.Condition("EdgeService", "old", "Degraded"); err == nil && strings.Contains(degraded.Message, "hash seed") {
			t.Errorf("this kernel has a seed, but: %s", degraded.Message)
		}
		// Without a seed the edge would hash just like the router, whose kernel it shares, and see only half the values.
		s.Router.Sysctl(t, "net.ipv4.fib_multipath_hash_seed=7")
		edge.Agent.Args = append(slices.Clone(usual), "--sysctl-root="+sysctlsWithoutHashSeed(t, edge))
	}
	edge.UseFastPath(t, lab.FastPathOff) // The program needs no seed.
	restart()
	servesWithout("cannot share a multipath hash seed")

	edge.SwitchFastPath(t, lab.FastPathTC)
	s.Host("edge2").SwitchFastPath(t, lab.FastPathTC)
	lab.Eventually(t, "the fast path ends the warning", func() error {
		if degraded, err := s.Condition("EdgeService", "old", "Degraded"); err == nil && strings.Contains(degraded.Message, "hash seed") {
			return errors.New(degraded.Message)
		}
		return nil
	})

	edge.Agent.Args = usual
	edge.Agent.Wrap(t, "nft", `case " $* " in *" -f "*) ;; *) exec "$REAL" "$@";; esac
		script=$(cat)
		case "$script" in *"hook egress"*) echo "Error: Could not process rule: Operation not supported" >&2; exit 1;; esac
		printf '%s\n' "$script" | "$REAL" "$@"`)
	restart()
	servesWithout("cannot pin flows")
}

// sysctlsWithoutHashSeed returns a --sysctl-root like that of a kernel before Linux 6.11.
func sysctlsWithoutHashSeed(t *testing.T, node *lab.Host) string {
	root := t.TempDir()
	node.Run(t, "sh", "-ec", `cd "$0"; ln -s /proc/sys/net/* .; rm ipv4; mkdir ipv4
		ln -s /proc/sys/net/ipv4/* ipv4; rm ipv4/fib_multipath_hash_seed`, root)
	return root
}
