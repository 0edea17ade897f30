package healthport

import (
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
	"github.com/edgelb/edgelb/test/isolate"
)

func TestMain(m *testing.M) { isolate.Main(m) }

// openPorts serves some Services with a ready pod each, and returns a function that dials one.
func openPorts(t *testing.T, count int) func(port int, request string) net.Conn {
	servers := &Servers{Healthy: func() bool { return true }}
	t.Cleanup(func() { servers.Set(t.Context(), nil) })
	ports := map[model.ObjectName]plan.HealthPort{}
	name := func(i int) model.ObjectName { return model.ObjectName{Namespace: "shop", Name: fmt.Sprint("web", i)} }
	for i := range count {
		ports[name(i)] = plan.HealthPort{Port: uint16(30000 + i), Ready: 1}
	}
	if problems := servers.Set(t.Context(), ports); problems != nil {
		t.Fatal(problems)
	}
	return func(i int, request string) net.Conn {
		t.Helper()
		conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", ports[name(i)].Port))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(8 * time.Second)) // before any of the server's timeouts
		if _, err := io.WriteString(conn, request); err != nil {
			t.Fatal(err)
		}
		return conn
	}
}

func wantAnswerAndEnd(t *testing.T, conn net.Conn) {
	t.Helper()
	const want = `{"service":{"namespace":"shop","name":"web0"},"localEndpoints":1,"serviceProxyHealthy":true}`
	if answer, err := io.ReadAll(conn); err != nil || !strings.HasPrefix(string(answer), "HTTP/1.1 200") || !strings.Contains(string(answer), want) {
		t.Fatalf("got %q (%v)", answer, err)
	}
}

func TestABodyThatNeverComesIsNotWaitedFor(t *testing.T) {
	dial := openPorts(t, 1)
	for _, header := range []string{"Content-Length: 10", "Transfer-Encoding: chunked"} {
		wantAnswerAndEnd(t, dial(0, "GET /healthz HTTP/1.1\r\nHost: node\r\n"+header+"\r\n\r\n"))
	}
}

func TestAllPortsShareOneCap(t *testing.T) {
	dial := openPorts(t, 2)
	const check = "GET /healthz HTTP/1.1\r\nHost: node\r\nConnection: close\r\n\r\n"
	oldest := dial(0, "")
	wantAnswerAndEnd(t, dial(0, check)) // so the oldest has been accepted
	for range maxConnections {
		dial(1, "")
	}

	if _, err := oldest.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the oldest idle connection is not closed: %v", err)
	}
	wantAnswerAndEnd(t, dial(0, check))
}
