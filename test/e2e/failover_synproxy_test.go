package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"syscall"
	"testing"

	"github.com/edgelb/edgelb/test/lab"
)

// TestCopiesBesideSYNProxy uses a service without a SYN proxy. While another has one,
// the kernel takes every copied flow for one of the proxy's.
func TestCopiesBesideSYNProxy(t *testing.T) {
	t.Parallel()
	s := &failoverScene{Lab: lab.Start(t, lab.Options{})}
	s.pods = s.Pods(t, "web", lab.Placement{"worker1": 1}, lab.DualStack)
	s.Expose(t, "proxied", "backends: [{service: web}]", "limits: {synProxy: true}")
	plain := s.Expose(t, "web")
	first, second := s.Host("edge1"), s.Host("edge2")

	// routeTo overrides the choice that BGP gives the router.
	routeTo := func(t *testing.T, addr netip.Addr, edge *lab.Host) {
		t.Helper()
		s.Router.IP(t, fmt.Sprintf("route replace %s via %s metric 1", addr, edge.Like(addr)))
	}
	openCopied := func(t *testing.T, request lab.Requests) *echoConn {
		t.Helper()
		routeTo(t, request.To.Addr(), first)
		conn := mustOpenEcho(t, s.Client, request)
		s.awaitCopies(t, conn.LocalAddr().String(), request.To, second)
		return conn
	}

	for _, addr := range plain.All() {
		t.Run(fmt.Sprint("a port is reused before the edge hears of the last flow's end, at ", addr), func(t *testing.T) {
			request := lab.Requests{To: lab.At(addr, 80), FromPort: 20051}
			old := openCopied(t, request)
			defer dropOnArrival(t, second, fmt.Sprint("tcp dport ", replicationPort))()
			old.mustReset(t)
			routeTo(t, addr, second)
			mustOpenEcho(t, s.Client, request).mustEcho(t)
		})
		t.Run(fmt.Sprint("a pod's reset reaches the client of a moved flow, at ", addr), func(t *testing.T) {
			const port = 20052
			conn := openCopied(t, lab.Requests{To: lab.At(addr, 80), FromPort: port})
			routeTo(t, addr, second)
			conn.mustEcho(t)
			s.pods.Pods()[0].Run(t, "ss", "--kill", "--tcp", fmt.Sprint("dport = :", port))
			if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
				t.Errorf("the client got %v, want a reset", err)
			}
		})
	}
}
