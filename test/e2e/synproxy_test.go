package e2e

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/edgelb/edgelb/test/lab"
)

// proxiesReusedPorts waits for each connection to be copied, after which no edge checks its sequence numbers.
func proxiesReusedPorts(t *testing.T, l *lab.Lab) {
	_, addrs := exposePods(t, l, "reused", lab.Placement{"worker1": 1}, "limits: {synProxy: true}")
	for _, addr := range addrs.All() {
		request := lab.Requests{To: lab.At(addr, 80), FromPort: 20061, Timeout: 5 * time.Second}
		for range 2 {
			conn := mustOpenEcho(t, l.Client, request)
			(&failoverScene{}).awaitCopies(t, conn.LocalAddr().String(), request.To, l.Edges()...)
			conn.mustEcho(t)
			conn.mustReset(t)
		}
		l.Client.Send(request).AllAnswered(t)
	}
}

func proxiesResets(t *testing.T, l *lab.Lab) {
	service, addrs := exposePods(t, l, "abrupt", lab.Placement{"worker1": 1}, "limits: {synProxy: true}")
	kill := func(host *lab.Host, end string, port uint16) {
		host.Run(t, "ss", "--kill", "--tcp", fmt.Sprintf("%s = :%d", end, port))
	}
	for _, addr := range addrs.All() {
		request := lab.Requests{To: lab.At(addr, 80), FromPort: 20071}
		readAfterReset := func(patience time.Duration) error {
			conn := mustOpenEcho(t, l.Client, request)
			conn.mustEcho(t)
			kill(service.Pods()[0].Host, "dport", request.FromPort)
			_ = conn.SetDeadline(time.Now().Add(patience))
			_, err := conn.Read(make([]byte, 1))
			return err
		}
		// The control: no iptables rule can change a flag, or run after the proxy's hook.
		if l.Options.Dataplane == lab.IPTables {
			if err := readAfterReset(time.Second); !errors.Is(err, os.ErrDeadlineExceeded) {
				t.Fatalf("the client of %s got %v, but the docs say that iptables loses the reset", addr, err)
			}
			continue
		}
		for range 2 { // the second reuses the port of a connection that the pod has reset
			if err := readAfterReset(5 * time.Second); !errors.Is(err, syscall.ECONNRESET) {
				t.Fatalf("the client of %s got %v, want a reset", addr, err)
			}
		}

		// Both ends forget a connection while the edges hear nothing, and still hold it as established.
		request.FromPort++
		(&failoverScene{}).awaitCopies(t, mustOpenEcho(t, l.Client, request).LocalAddr().String(), request.To, l.Edges()...)
		var undos []func()
		for _, host := range []*lab.Host{l.Router.Host, l.Host("worker1")} {
			undos = append(undos, dropOnArrival(t, host, "tcp flags & rst == rst"))
		}
		kill(l.Client, "sport", request.FromPort)
		kill(service.Pods()[0].Host, "dport", request.FromPort)
		for _, undo := range undos {
			undo()
		}
		mustOpenEcho(t, l.Client, request).mustEcho(t)
	}
}
