package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/edgelb/edgelb/test/lab"
)

// addClientSources gives the client more addresses in the family of like, to be many sources.
func addClientSources(t *testing.T, client *lab.Host, like netip.Addr, first, count int) (sources []netip.Addr) {
	var lines []string
	for i := range count {
		bytes := client.Like(like).AsSlice()
		bytes[len(bytes)-1] = byte(100 + first + i)
		source, _ := netip.AddrFromSlice(bytes)
		sources = append(sources, source)
		line := fmt.Sprintf("address add %s dev eth0", source)
		if source.Is6() {
			line += " nodad preferred_lft 0" // used only when asked for
		}
		lines = append(lines, line)
	}
	client.IP(t, lines...)
	return sources
}

func (s *proxyScene) addChangingServices(t *testing.T) {
	affinity := func(seconds int32) lab.ServiceOption {
		return withSpec(func(spec *corev1.ServiceSpec) {
			spec.SessionAffinity = corev1.ServiceAffinityClientIP
			spec.SessionAffinityConfig = &corev1.SessionAffinityConfig{ClientIP: &corev1.ClientIPConfig{TimeoutSeconds: &seconds}}
		})
	}
	s.add(t, "sticky", onBothNodes, affinity(3600))
	s.add(t, "brief", onBothNodes, affinity(1))
	s.add(t, "datagrams", onBothNodes)
	s.add(t, "checked", lab.Placement{"worker1": 2, "worker2": 1}, externalLocal)
	s.add(t, "download", onFarNode)
	s.sources = addClientSources(t, s.Client, s.Client.V4, 0, 72)
}

// checkChanges covers what takes more than one packet to see.
func (s *proxyScene) checkChanges(t *testing.T, p serviceProxy) {
	var running sync.WaitGroup
	for name, check := range map[string]func(*testing.T){
		"affinity holds and forgets a removed endpoint": s.checkAffinity,
		"affinity times out":                            s.checkAffinityTimeout,
		"only stale UDP flows move":                     func(t *testing.T) { s.checkStaleUDP(t, p) },
		"healthCheckNodePort":                           s.checkHealthPort,
		"a segment out of the window":                   func(t *testing.T) { s.checkInvalidPackets(t, p) },
	} {
		running.Go(func() { t.Run(name, check) })
	}
	running.Wait()
}

// podOfEach asks once from each source.
func (s *proxyScene) podOfEach(t *testing.T, target proxyTarget, sources []netip.Addr) map[netip.Addr]string {
	t.Helper()
	pods := map[netip.Addr]string{}
	for _, source := range sources {
		replies := s.Client.Send(lab.Requests{To: target.find(s, source, lab.TCP), From: source})
		replies.AllAnswered(t)
		pods[source] = replies[0].Pod
	}
	return pods
}

func (s *proxyScene) checkAffinity(t *testing.T) {
	service, sources := s.services["sticky"], s.sources[:24]
	leaving, staying := service.Pods()[0], service.Pods()[1]
	first := s.podOfEach(t, clusterIP("sticky"), sources)
	if pods := slices.Compact(slices.Sorted(maps.Values(first))); len(pods) != 2 {
		t.Fatalf("all sources went to %v", pods)
	}
	for _, target := range []proxyTarget{clusterIP("sticky"), nodePort("sticky"), balancerIP("sticky")} {
		if again := s.podOfEach(t, target, sources); !maps.Equal(first, again) {
			t.Errorf("sources moved from %v to %v", first, again)
		}
	}
	s.pod.Send(lab.Requests{To: lab.At(service.ClusterIP().V6, 80), Count: 24, Parallel: 1}).EvenAcross(t, 1)

	allStay := func() error {
		if pods := s.podOfEach(t, clusterIP("sticky"), sources); slices.Contains(slices.Collect(maps.Values(pods)), leaving.Name) {
			return fmt.Errorf("want all on %s, got %v", staying, pods)
		}
		return nil
	}
	leaving.SetState(t, lab.Unlisted)
	lab.Eventually(t, "the removed pod's sources move", allStay)

	// A source that asks too early is bound to the other pod, so the wait is for another Service's change.
	leaving.SetState(t, lab.Ready)
	s.awaitProxy(t)
	if fresh := s.podOfEach(t, clusterIP("sticky"), s.sources[24:48]); !slices.Contains(slices.Collect(maps.Values(fresh)), leaving.Name) {
		t.Errorf("the pod that came back got no new source: %v", fresh)
	}
	if err := allStay(); err != nil {
		t.Errorf("after the pod came back: %v", err)
	}
}

// awaitProxy returns once the proxy has applied every earlier change of endpoints.
func (s *proxyScene) awaitProxy(t *testing.T) {
	t.Helper()
	marker := s.Pods(t, "marker", onNearNode)
	s.pod.AwaitPods(t, marker.ClusterIP().Port(80), marker.Pods()...)
	marker.Delete(t)
}

func (s *proxyScene) checkAffinityTimeout(t *testing.T) {
	sources := s.sources[48:]
	first := s.podOfEach(t, clusterIP("brief"), sources)
	time.Sleep(1500 * time.Millisecond) // the timeout under test, which any request would renew
	if again := s.podOfEach(t, clusterIP("brief"), sources); maps.Equal(first, again) {
		t.Errorf("no source chose anew after the timeout: %v", again)
	}
}

func (s *proxyScene) checkStaleUDP(t *testing.T, p serviceProxy) {
	service := s.services["datagrams"]
	near, far := service.Pods()[0], service.Pods()[1]
	defer near.SetState(t, lab.Ready)
	defer far.SetState(t, lab.Ready)

	socketTo := func(pod *lab.Pod, address netip.Addr) (socket net.Conn) {
		lab.Eventually(t, "a socket reaches "+pod.Name, func() error {
			socket = s.pod.Dial(t, "udp", lab.At(address, 80))
			return answeredBy(pod, socket)
		})
		return socket
	}
	var moving, staying []net.Conn
	for _, address := range service.ClusterIP().All() {
		moving, staying = append(moving, socketTo(near, address)), append(staying, socketTo(far, address))
	}
	entryIDs := func() (ids []string) {
		for _, socket := range staying {
			local := socket.LocalAddr().(*net.UDPAddr)
			entry := s.node.Run(t, "conntrack", "-G", "-o", "id", "-p", "udp", "-s", local.IP.String(), "--sport", fmt.Sprint(local.Port),
				"-d", socket.RemoteAddr().(*net.UDPAddr).IP.String(), "--dport", "80")
			ids = append(ids, conntrackID.FindString(entry))
		}
		return ids
	}
	before := entryIDs()
	near.SetState(t, lab.Unlisted)
	for _, socket := range moving {
		lab.Eventually(t, "the socket moves", func() error { return answeredBy(far, socket) })
	}
	if after := entryIDs(); !slices.Equal(before, after) || slices.Contains(after, "") {
		t.Errorf("the entries of flows to the pod that stayed went from %v to %v", before, after)
	}

	far.SetState(t, lab.Unlisted)
	lab.Eventually(t, "no pod answers", func() error {
		socket := moving[0]
		if p.kubeProxy { // a marked difference: its open flows keep the last endpoint
			socket = s.pod.Dial(t, "udp", service.ClusterIP().Port(80))
		}
		if reply := lab.Exchange(socket, time.Second); !reply.Refused() {
			return fmt.Errorf("got %+v", reply)
		}
		return nil
	})
	near.SetState(t, lab.Ready)
	for _, socket := range slices.Concat(moving, staying) {
		lab.Eventually(t, "the socket moves again", func() error { return answeredBy(near, socket) })
	}
}

var conntrackID = regexp.MustCompile(`id=\d+`)

func answeredBy(pod *lab.Pod, socket net.Conn) error {
	return lab.Replies{lab.Exchange(socket, time.Second)}.Reached(pod)
}

func (s *proxyScene) checkHealthPort(t *testing.T) {
	service := s.services["checked"]
	await := func(wantStatus, wantCount int) {
		t.Helper()
		for _, address := range s.node.All() {
			lab.Eventually(t, fmt.Sprintf("the port says %d with %d endpoints", wantStatus, wantCount), func() error {
				status, body, err := s.Client.Fetch(fmt.Sprintf("http://%s/healthz", lab.At(address, uint16(service.Object.Spec.HealthCheckNodePort))))
				var answer struct {
					Service        struct{ Namespace, Name string }
					LocalEndpoints int
				}
				if err = errors.Join(err, json.Unmarshal([]byte(body), &answer)); err != nil {
					return err
				}
				if status != wantStatus || answer.LocalEndpoints != wantCount || answer.Service.Name != "checked" {
					return fmt.Errorf("status %d: %s", status, body)
				}
				return nil
			})
		}
	}
	first, second := service.Pods()[0], service.Pods()[1]
	defer first.SetState(t, lab.Ready)
	defer second.SetState(t, lab.Ready)
	await(http.StatusOK, 2)
	first.SetState(t, lab.NotReady)
	await(http.StatusOK, 1)
	second.SetState(t, lab.Terminating)
	await(http.StatusServiceUnavailable, 0)
}

// checkInvalidPackets has the pod send a segment that conntrack cannot place
// in its flow. If that reaches the client untranslated, the client resets the flow.
func (s *proxyScene) checkInvalidPackets(t *testing.T, p serviceProxy) {
	// Marked differences: in iptables mode kube-proxy drops every invalid packet, in nftables mode none.
	wantReset := p.kubeProxy && p.mode == lab.NFTables
	wantOthersPass := !p.kubeProxy || p.mode == lab.NFTables

	service := s.services["download"]
	server := service.Pods()[0]
	for _, address := range service.ClusterIP().All() {
		download := s.pod.Hold(t, lab.At(address, 80), 1, lab.Push)
		last := server.Capture(t, "eth0", func(p lab.Packet) bool {
			return p.From.Addr() == s.pod.Like(address) && p.Flags == lab.ACK
		}).Await(t, "the client acknowledges data")
		stray := lab.Packet{From: last.To, To: last.From, Protocol: unix.IPPROTO_TCP, Flags: lab.ACK, Seq: last.Ack + 1<<30, Ack: last.Seq}

		// The answer to a SYN that took another way is invalid here too.
		const otherPort = 5555
		asymmetric := lab.Packet{From: lab.At(last.To.Addr(), otherPort), To: lab.At(last.From.Addr(), otherPort), Protocol: unix.IPPROTO_TCP, Flags: lab.SYN | lab.ACK}
		arrived := s.pod.Capture(t, "eth0", func(p lab.Packet) bool { return p.From == asymmetric.From })

		server.SendRaw(t, asymmetric.Bytes(), stray.Bytes())
		limit := lab.Patience
		if wantReset {
			limit = 700 * time.Millisecond // the reset ends the pod's side, and the client hears no more
		}
		if err := download.Check(limit).Err(); (err != nil) != wantReset {
			t.Errorf("%s: the download's error is %v, want a reset: %v", address, err, wantReset)
		}
		if passed := len(arrived.Packets(t)) > 0; passed != wantOthersPass {
			t.Errorf("%s: a packet of an asymmetric flow passed: %v, want %v", address, passed, wantOthersPass)
		}
		download.Close()
	}
}
