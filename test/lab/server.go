package lab

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"sync/atomic"
	"time"
)

// EchoPrefix starts a datagram that a pod sends back whole.
const EchoPrefix = "\x00echo"

var anyAddress = netip.IPv6Unspecified()

// A server is the program of a pod. It runs in the lab's own process, on
// sockets that were opened inside the pod. It answers any datagram with one
// line of JSON, a Reply, and over HTTP:
//
//	/                  that line
//	/stream            that line every 100 ms
//	/healthz           the status of SetHealth
//	/download?bytes=N  N bytes
//	/upload            the length of the request's body
//	/echo              that line with no header, then whatever it is sent
type server struct {
	name   string
	ctx    context.Context
	cancel context.CancelFunc
	http   *http.Server

	frozen                 atomic.Bool
	health                 atomic.Int64
	requests, healthChecks atomic.Int64
}

func newServer(name string) *server {
	s := &server{name: name}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.http = &http.Server{Handler: s}
	s.health.Store(http.StatusOK)
	return s
}

func (s *server) Close() error {
	s.cancel()
	return s.http.Close()
}

func (s *server) closeAtEnd(socket io.Closer) (stop func() bool) {
	return context.AfterFunc(s.ctx, func() { _ = socket.Close() })
}

// listen must be called inside the pod.
func (s *server) listen(addrs Addrs, ports []uint16) error {
	for _, addr := range addrs.All() {
		for _, port := range ports {
			// No keep-alives: an idle connection must really be idle.
			listener, err := (&net.ListenConfig{KeepAlive: -1}).Listen(s.ctx, "tcp", At(addr, port).String())
			if err != nil {
				return err
			}
			go func() { _ = s.http.Serve(listener) }()
			socket, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(At(addr, port)))
			if err != nil {
				return err
			}
			s.closeAtEnd(socket)
			go s.serveUDP(socket, port)
		}
	}
	return nil
}

// line names the port only where it is not the usual one.
func (s *server) line(client netip.Addr, port uint16) []byte {
	reply := Reply{Pod: s.name, Client: client.Unmap()}
	if port != PodPort {
		reply.Port = port
	}
	line, _ := json.Marshal(reply)
	return append(line, '\n')
}

func (s *server) serveUDP(socket *net.UDPConn, port uint16) {
	buffer := make([]byte, 1<<16)
	for {
		n, from, err := socket.ReadFromUDPAddrPort(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		s.requests.Add(1)
		switch {
		case err != nil || s.frozen.Load():
		case bytes.HasPrefix(buffer[:n], []byte(EchoPrefix)):
			_, _ = socket.WriteToUDPAddrPort(buffer[:n], from)
		default:
			_, _ = socket.WriteToUDPAddrPort(s.line(from.Addr(), port), from)
		}
	}
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/healthz" {
		s.healthChecks.Add(1)
	} else {
		s.requests.Add(1)
	}
	for s.frozen.Load() {
		if !sleep(r.Context(), 20*time.Millisecond) {
			return
		}
	}
	local := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	line := s.line(netip.MustParseAddrPort(r.RemoteAddr).Addr(), uint16(local.Port))
	switch r.URL.Path {
	case "/healthz":
		w.Header().Set("Location", "/")
		w.WriteHeader(int(s.health.Load()))
	case "/stream":
		for open := true; open; open = sleep(r.Context(), 100*time.Millisecond) {
			_, _ = w.Write(line) // A failure ends the request's context.
			_ = http.NewResponseController(w).Flush()
		}
	case "/download":
		size, _ := strconv.ParseInt(r.FormValue("bytes"), 10, 64)
		w.Header().Set("Content-Length", strconv.FormatInt(size, 10))
		_, _ = io.CopyN(w, zeros{}, size)
	case "/upload":
		size, _ := io.Copy(io.Discard, r.Body)
		_, _ = io.WriteString(w, strconv.FormatInt(size, 10))
	case "/echo":
		s.echo(w, line)
	default:
		_, _ = w.Write(line)
	}
}

func (s *server) echo(w http.ResponseWriter, line []byte) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	defer s.closeAtEnd(conn)()
	if _, err := conn.Write(line); err == nil {
		// Hiding WriteTo and ReadFrom avoids splice, which takes a pipe per connection.
		_, _ = io.CopyBuffer(struct{ io.Writer }{conn}, struct{ io.Reader }{buffered}, make([]byte, 8<<10))
	}
}

// sleep reports false if the context ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}
