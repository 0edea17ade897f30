package httpserver

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// pipes is a listener in memory, so that a test's clock can be a fake one.
type pipes struct {
	net.Listener
	dialled chan net.Conn
	closed  context.Context
	close   context.CancelFunc
}

func (p pipes) Accept() (net.Conn, error) {
	select {
	case conn := <-p.dialled:
		return conn, nil
	case <-p.closed.Done():
		return nil, net.ErrClosed
	}
}

func (p pipes) Close() error { p.close(); return nil }

// serve returns a function that connects and sends some text.
func serve(t *testing.T, connections int) func(text string) net.Conn {
	listener := pipes{dialled: make(chan net.Conn)}
	listener.closed, listener.close = context.WithCancel(t.Context())
	server := New(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok") }), NewLimit(connections))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() {
		_ = server.Close()
		time.Sleep(time.Second) // net/http lingers over a refused request
	})
	return func(text string) net.Conn {
		ours, theirs := net.Pipe()
		listener.dialled <- theirs
		if text != "" {
			go func() { _, _ = io.WriteString(ours, text) }()
		}
		synctest.Wait()
		return ours
	}
}

const get = "GET /healthz HTTP/1.1\r\nHost: node\r\n"

// isOpen takes none of what the server may be sending.
func isOpen(conn net.Conn) bool {
	return !errors.Is(conn.SetReadDeadline(time.Time{}), io.ErrClosedPipe)
}

func status(t *testing.T, conn net.Conn) int {
	t.Helper()
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	return response.StatusCode
}

func TestNoConnectionStaysForEver(t *testing.T) {
	for name, row := range map[string]struct {
		sends  string
		status int
		lasts  time.Duration
	}{
		"silence":                  {"", 0, readTimeout},
		"half a header":            {get, 0, readTimeout},
		"a body that never comes":  {get + "Content-Length: 10\r\n\r\n", http.StatusOK, 0},
		"an endless header":        {get + "A: " + strings.Repeat("a", 2*maxHeaderBytes), http.StatusRequestHeaderFieldsTooLarge, 0},
		"an answer that is unread": {get + "\r\n", 0, writeTimeout},
		"no second request":        {get + "\r\n", http.StatusOK, idleTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				began, conn := time.Now(), serve(t, 1)(row.sends)
				if row.status != 0 {
					if got := status(t, conn); got != row.status {
						t.Errorf("status %d", got)
					}
				}
				for isOpen(conn) && time.Since(began) < time.Hour {
					time.Sleep(time.Second)
				}
				if lasted := time.Since(began); (lasted - row.lasts).Abs() > time.Second {
					t.Errorf("it lasted %s, want %s", lasted, row.lasts)
				}
			})
		})
	}
}

func TestStrangersMakeRoomForAProbe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit = 8
		began, dial := time.Now(), serve(t, limit)
		scraper := dial("")
		var strangers []net.Conn
		for i := range 10 * limit {
			strangers = append(strangers, dial([]string{"", get, get + "\r\n"}[i%3]))
			if _, err := io.WriteString(scraper, get+"\r\n"); err != nil || status(t, scraper) != http.StatusOK {
				t.Fatalf("a connection in use was closed: %v", err)
			}
			synctest.Wait()
		}

		if got := status(t, dial(get+"\r\n")); got != http.StatusOK || time.Since(began) > 0 {
			t.Errorf("the probe got status %d after %s", got, time.Since(began))
		}
		for i, conn := range strangers {
			if newest := i >= len(strangers)-(limit-2); isOpen(conn) != newest {
				t.Errorf("stranger %d is open: %t", i, !newest)
			}
		}
	})
}

func TestEndedConnectionsDoNotCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dial := serve(t, 2)
		quiet := dial("")
		for range 5 {
			dial("").Close()
			synctest.Wait()
		}
		if !isOpen(quiet) {
			t.Error("a connection was closed below the limit")
		}
	})
}
