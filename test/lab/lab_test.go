package lab_test

import (
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/edgelb/edgelb/test/lab"
)

// The other tests' verdicts rest on the lab behaving as described, so this one
// checks it with no edgelb in it.
func TestLabWithoutEdgelb(t *testing.T) {
	var dir, namespaces string
	t.Run("up", func(t *testing.T) {
		l := lab.Start(t, lab.Options{NoChart: true, Router: lab.FRR, SecondRouter: true, SecondUplink: true, Extra: []string{lab.Stranger}})
		dir, namespaces = l.Dir, "/run/netns/"+lab.NamespaceOf(l.Options.Name, "*")
		pods := l.Pods(t, "web", lab.Placement{"worker1": 1, "worker2": 1}, lab.DualStack, lab.WithSCTP).Pods()
		near, far, edge := pods[0], pods[1], l.Host("edge1")

		t.Run("pods reach each other with their own address", func(t *testing.T) {
			for _, addr := range far.All() {
				for _, protocol := range []lab.Protocol{lab.TCP, lab.UDP, lab.SCTP} {
					near.Send(lab.Requests{To: lab.At(addr, lab.PodPort), Protocol: protocol, Count: 3}).AllFrom(t, near.Like(addr))
				}
			}
		})
		t.Run("the CNI masquerades what leaves the pod network", func(t *testing.T) {
			l.Client.Serve(t, 80)
			for _, addr := range l.Client.All() {
				near.Get(lab.At(addr, 80), 1).AllFrom(t, near.Node.Like(addr))
			}
		})
		t.Run("the router has no route to pods", func(t *testing.T) {
			l.Client.Send(lab.Requests{To: far.Port(lab.PodPort), Timeout: time.Second}).NoneAnswered(t)
		})
		t.Run("a request that never left proves nothing", func(t *testing.T) {
			foreign := lab.Requests{To: far.Port(lab.PodPort), From: far.V4, Timeout: time.Second}
			mustFail(t, "cannot assign", l.Client.Send(foreign).NoneAnswered)
			mustFail(t, "unreachable", l.Router.Send(lab.Requests{To: far.Port(lab.PodPort), Timeout: time.Second}).NoneAnswered)
		})
		t.Run("the CNI masquerades what enters the pod network", func(t *testing.T) {
			for _, addr := range far.All() {
				l.Router.IP(t, "route add "+addr.String()+" via "+far.Node.Like(addr).String())
				l.Client.Get(lab.At(addr, lab.PodPort), 1).AllFrom(t, far.Gateway.Like(addr))
			}
		})
		t.Run("the client has two addresses", func(t *testing.T) {
			edge.Serve(t, 80)
			for _, addr := range edge.All() {
				l.Client.Get(lab.At(addr, 80), 1).AllFrom(t, l.Client.Like(addr))
				l.Client.Send(lab.Requests{To: lab.At(addr, 80), From: lab.SecondClient.Like(addr)}).AllFrom(t, lab.SecondClient.Like(addr))
			}
		})
		t.Run("a request waits for its port, until its timeout", func(t *testing.T) {
			request := lab.Requests{To: near.Port(lab.PodPort), FromPort: 20000}
			last, err := far.Open(request)
			if err != nil {
				t.Fatal(err)
			}
			impatient := request
			impatient.Timeout = 50 * time.Millisecond
			mustFail(t, "cannot assign", far.Send(impatient).NoneAnswered)
			time.AfterFunc(100*time.Millisecond, func() { _, _ = last.(*net.TCPConn).SetLinger(0), last.Close() })
			far.Send(request).AllAnswered(t)
		})
		t.Run("a cut is silent and outlasts a flush", func(t *testing.T) {
			edge.Serve(t, 81)
			held := l.Client.Hold(t, edge.Port(81), 5, lab.Talk, lab.Push, lab.Idle, lab.Bulk, lab.Datagrams)
			edge.Cut(t)
			edge.NFT(t, "flush ruleset")
			if reply := l.Client.Send(lab.Requests{To: edge.Port(81), Timeout: 300 * time.Millisecond})[0]; !reply.TimedOut() {
				t.Errorf("a request got %+v, want silence", reply)
			}
			held.Check(500 * time.Millisecond).NoneAnswered(t)
			edge.Restore(t)
			held.NoneBroken(t)
		})
	})

	if left, _ := filepath.Glob(namespaces); len(left) > 0 {
		t.Errorf("namespaces are left: %v", left)
	}
	if _, err := os.Stat(dir); err == nil {
		t.Errorf("%s is left", dir)
	}
}

func TestBounds(t *testing.T) {
	for _, row := range []struct {
		n         int
		p         float64
		low, high int
	}{
		{10, 0, 0, 0},
		{10, 1, 10, 10},
		{10, 0.5, 0, 10}, // No outcome is rarer than 1 in 1,024.
		{21, 0.5, 1, 20}, // Each extreme is 1 in 2,097,152.
	} {
		if low, high := lab.Bounds(row.n, row.p); low != row.low || high != row.high {
			t.Errorf("Bounds(%d, %v) = %d, %d, want %d, %d", row.n, row.p, low, high, row.low, row.high)
		}
	}
}
