package e2e

import (
	"errors"
	"fmt"
	"net"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/test/lab"
	"github.com/edgelb/edgelb/test/lab/replicated"
)

// reusesPorts has a client forget its connections without a word, as a NAT gateway does, and use their ports again.
// The old node still holds them as open, and reports them anew whenever a session begins.
func (s directScene) reusesPorts(t *testing.T) {
	const firstPort, count = 20100, 8
	service, addrs := exposePods(t, s.Lab, "reused", lab.Placement{"worker1": 1}, "mode: Direct")
	defer s.Delete(t, "EdgeService", "reused")
	worker := s.Host("worker1")
	open := func() (conns []*echoConn) {
		for _, addr := range addrs.All() {
			for i := range uint16(count) {
				conns = append(conns, mustOpenEcho(t, s.Client, lab.Requests{To: lab.At(addr, 80), FromPort: firstPort + i}))
			}
		}
		return conns
	}
	old := open()
	s.awaitReported(t, old...)
	abandon(t, old)
	service.Scale(t, lab.Placement{"worker1": 1, "worker2": 3})
	for _, addr := range addrs.All() {
		s.awaitNextHops(t, addr, 1, 3)
		s.Client.AwaitPods(t, lab.At(addr, 80), service.Pods()...)
	}

	reused := open()
	s.awaitReported(t, reused...)
	worker.Agent.Stop(t)
	// Its report shows that the new agent has sent them all.
	var marker *echoConn
	lab.Eventually(t, "a connection reaches the old pod", func() error {
		if marker = mustOpenEcho(t, s.Client, lab.Requests{To: addrs.Port(80)}); marker.Pod != old[0].Pod {
			return fmt.Errorf("the last one reached %s", marker.Pod)
		}
		return nil
	})
	worker.Agent.Start(t)
	s.awaitReported(t, marker)
	for _, conn := range reused {
		conn.mustEcho(t)
	}

	abandon(t, reused)
	service.Pods()[0].SetState(t, lab.Terminating)
	for _, addr := range addrs.All() {
		s.awaitNextHops(t, addr, 1)
		s.Client.AwaitPods(t, lab.At(addr, 80), service.Pods()[1:]...)
	}
	for _, conn := range open() {
		if conn.Pod == old[0].Pod {
			t.Errorf("the new connection from %s went to %s, which is terminating", conn.LocalAddr(), conn.Pod)
		}
	}
}

func (s directScene) awaitReported(t *testing.T, conns ...*echoConn) {
	t.Helper()
	for _, edge := range s.Edges() {
		replicated.AwaitPins(t, edge, conns...)
	}
}

// abandon closes connections without a packet.
func abandon(t *testing.T, conns []*echoConn) {
	t.Helper()
	for _, conn := range conns {
		raw, err := conn.Conn.(*net.TCPConn).SyscallConn()
		if err == nil {
			_ = raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_REPAIR, 1) })
		}
		if err = errors.Join(err, conn.Close()); err != nil {
			t.Fatal(err)
		}
	}
}
