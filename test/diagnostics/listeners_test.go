package diagnostics

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/edgelb/edgelb/edge/httpserver"
	"github.com/edgelb/edgelb/test/lab"
)

func (s site) testStrangersAtTheProbes(t *testing.T) {
	for host, address := range map[*lab.Host]string{s.Host("worker3"): "127.0.0.1:8481", s.Control: "127.0.0.1:8482"} {
		open := func() net.Conn {
			conn, err := host.Open(lab.Requests{To: netip.MustParseAddrPort(address)})
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { conn.Close() })
			_ = conn.SetDeadline(time.Now().Add(8 * time.Second)) // before any of the server's timeouts
			return conn
		}
		oldest := open()
		for range httpserver.MaxConnections {
			open()
		}

		probe := open()
		_, _ = io.WriteString(probe, "GET /healthz HTTP/1.1\r\nHost: node\r\nContent-Length: 10\r\n\r\n")
		if answer, err := io.ReadAll(probe); err != nil || !strings.HasPrefix(string(answer), "HTTP/1.1 200") {
			t.Errorf("%s: a request whose body never comes got %q (%v)", address, answer, err)
		}
		if _, err := oldest.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Errorf("%s: the oldest idle connection is not closed: %v", address, err)
		}
	}
}
