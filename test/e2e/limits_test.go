package e2e

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/test/lab"
)

// Limits hold on each edge, or on each worker in mode Direct. The lab has two of both.
const limitingNodes = 2

var oneOnEachWorker = lab.Placement{"worker1": 1, "worker2": 1}

// drops sums the packets that all nodes say they dropped for a service.
func drops(t *testing.T, l *lab.Lab, name string) (sum float64) {
	t.Helper()
	for _, node := range l.Nodes() {
		sum += node.Metric(t, dropsMetric, `name="`+name+`"`)
	}
	return sum
}

const dropsMetric = "edgelb_service_limit_drops_total"

func awaitDrops(t *testing.T, l *lab.Lab, name string, atLeast int) {
	t.Helper()
	lab.Within(t, 20*time.Second, "the drops are counted", func() error {
		if counted := drops(t, l, name); counted < float64(atLeast) {
			return fmt.Errorf("%s is %v, want %d or more", dropsMetric, counted, atLeast)
		}
		return nil
	})
}

func limitsTheRate(t *testing.T, l *lab.Lab, m mode) {
	const perSecond, tries = 20, 300
	name := m.name("rated")
	pods := l.Pods(t, name, oneOnEachWorker, lab.DualStack).Pods()
	addrs := l.Expose(t, name, m.spec(), fmt.Sprintf("limits: {newConnectionsPerSourcePerSecond: %d}", perSecond))
	awaitEachPod(t, l, addrs, lab.TCP, 80, pods...)

	var floods sync.WaitGroup
	for _, addr := range addrs.All() {
		floods.Go(func() {
			to, began := lab.At(addr, 80), time.Now()
			var modest lab.Replies
			var other sync.WaitGroup
			other.Go(func() {
				modest = l.Client.Send(lab.Requests{To: to, From: lab.SecondClient.Like(addr), Count: perSecond / 2})
			})
			greedy := l.Client.Send(lab.Requests{To: to, Count: tries, Parallel: tries, Timeout: 2 * quietFor})
			most := limitingNodes * int(perSecond*(1+time.Since(began).Seconds()))
			other.Wait()

			if served := tries - len(greedy.Failed()); served == 0 || served > most {
				t.Errorf("%s served %d of one source's %d connections, want 1 to %d", addr, served, tries, most)
			}
			if err := modest.Err(); err != nil {
				t.Errorf("%s did not serve another source in full: %v", addr, err)
			}
		})
	}
	floods.Wait()

	awaitDrops(t, l, name, tries/2)
}

func limitsOpenConnections(t *testing.T, l *lab.Lab, m mode) {
	const limit = 5
	name := m.name("capped")
	pods := l.Pods(t, name, oneOnEachWorker, lab.DualStack).Pods()
	addrs := l.Expose(t, name, m.spec(), fmt.Sprintf("limits: {connectionsPerSource: %d}", limit))
	awaitEachPod(t, l, addrs, lab.TCP, 80, pods...)
	neighbour := l.Client.V6.Next() // in the client's /64
	l.Client.IP(t, fmt.Sprintf("address replace %s dev eth0 nodad preferred_lft 0", neighbour))

	for _, addr := range addrs.All() {
		to := lab.At(addr, 80)
		open := connectAtOnce(t, l.Client, lab.Requests{To: to, Count: 80, Timeout: 2 * quietFor})
		if len(open) != limitingNodes*limit {
			t.Fatalf("one source opened %d connections to %s, want %d on each of %d nodes", len(open), addr, limit, limitingNodes)
		}
		if addr.Is6() {
			l.Client.Send(lab.Requests{To: to, From: neighbour, Count: 8, Timeout: quietFor / 3}).NoneAnswered(t)
		}
		if other := connectAtOnce(t, l.Client, lab.Requests{To: to, From: lab.SecondClient.Like(addr), Count: limit}); len(other) != limit {
			t.Errorf("another source opened %d of %d connections to %s", len(other), limit, addr)
		}

		for _, conn := range open {
			_ = conn.Close()
		}
		l.Client.Send(lab.Requests{To: to, Count: 3 * limit, Parallel: 1}).AllAnswered(t)
	}

	awaitDrops(t, l, name, 80)
}

// connectAtOnce returns the connections that opened. They close with the test.
func connectAtOnce(t *testing.T, client *lab.Host, r lab.Requests) (open []net.Conn) {
	var mu sync.Mutex
	var dialers sync.WaitGroup
	for range r.Count {
		dialers.Go(func() {
			if conn, err := client.Open(r); err == nil {
				t.Cleanup(func() { _ = conn.Close() })
				mu.Lock()
				defer mu.Unlock()
				open = append(open, conn)
			}
		})
	}
	dialers.Wait()
	return open
}

// A pod that must repeat its SYN-ACK has left the client waiting for a second.
func completesHandshakesAtOnce(t *testing.T, l *lab.Lab) {
	const count = 20
	service, addrs := exposePods(t, l, "prompt", lab.Placement{"worker1": 1, "edge1": 1}, "limits: {synProxy: true}")
	var answers []*lab.Capture
	for _, pod := range service.Pods() {
		answers = append(answers, pod.Capture(t, "eth0", func(p lab.Packet) bool { return p.Outgoing && p.Flags == lab.SYN|lab.ACK }))
	}
	want := count * len(addrs.All())

	for _, addr := range addrs.All() {
		connectAtOnce(t, l.Client, lab.Requests{To: lab.At(addr, 80), Count: count})
	}

	lab.Eventually(t, "the pods have the connections, on which no client has spoken", func() error {
		established := 0
		for _, pod := range service.Pods() {
			established += strings.Count(pod.Run(t, "ss", "--no-header", "--tcp", "--numeric", "state", "established"), "\n")
		}
		if established != want {
			return fmt.Errorf("they have %d of %d", established, want)
		}
		return nil
	})
	if sent := len(answers[0].Packets(t)) + len(answers[1].Packets(t)); sent != want {
		t.Errorf("the pods sent %d SYN-ACKs for %d connections", sent, want)
	}
}

func absorbsForgedSYNs(t *testing.T, l *lab.Lab) {
	const flood = 2000
	// The router has no route back to these, so no handshake is ever completed or reset.
	forged := lab.Addrs{V4: netip.MustParseAddr("198.19.0.0"), V6: netip.MustParseAddr("2001:db8:f0:1::")}
	isForged := func(addr netip.Addr) bool {
		return netip.PrefixFrom(forged.Like(addr), addr.BitLen()-16).Contains(addr)
	}

	// underFlood returns the edges' entries for forged sources, and the SYNs of theirs that reached the pod.
	underFlood := func(t *testing.T, name string, spec ...string) (entries, arrivals int) {
		service, addrs := exposePods(t, l, name, lab.Placement{"worker1": 1}, spec...)
		atPod := service.Pods()[0].Capture(t, "eth0", func(p lab.Packet) bool { return isForged(p.From.Addr()) && p.Flags == lab.SYN })
		for _, addr := range addrs.All() {
			to, source := lab.At(addr, 80), forged.Like(addr)
			stop := l.Client.KeepSending(t, lab.Requests{To: to, Count: 4})
			for range flood / 100 {
				var burst [][]byte
				for range 100 {
					source = source.Next()
					burst = append(burst, lab.Packet{From: lab.At(source, 999), To: to, Protocol: unix.IPPROTO_TCP, Flags: lab.SYN, Seq: 1}.Bytes())
				}
				l.Host(lab.Outside).SendRaw(t, burst...)
				l.Client.Get(to, 2).AllFrom(t, l.Client.Like(addr))
			}
			stop().AllFrom(t, l.Client.Like(addr))
			if err := l.Client.Upload(to, 1<<20); err != nil {
				t.Error(err)
			}
			if err := l.Client.Download(to, 1<<20); err != nil {
				t.Error(err)
			}
			for _, edge := range l.Edges() {
				entries += strings.Count(strings.Join(edge.Conntrack(t, addr), ""), " sport=999 ")
			}
		}
		return entries, len(atPod.Packets(t))
	}

	if entries, arrivals := underFlood(t, "proxied", "limits: {synProxy: true}"); entries > 0 || arrivals > 0 {
		t.Errorf("forged SYNs took %d entries on the edges, and %d reached the pod", entries, arrivals)
	}
	t.Run("control: without the proxy", func(t *testing.T) {
		if entries, arrivals := underFlood(t, "bare"); entries < flood || arrivals < flood {
			t.Errorf("forged SYNs took only %d entries on the edges, and %d reached the pod", entries, arrivals)
		}
	})
}
