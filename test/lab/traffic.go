package lab

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A Protocol is what a request travels over.
type Protocol string

// The protocols that pods answer.
const (
	TCP  Protocol = "tcp"
	UDP  Protocol = "udp"
	SCTP Protocol = "sctp"
)

const (
	requestTimeout = 10 * time.Second
	// probeTimeout is for requests that are repeated anyway.
	probeTimeout = 500 * time.Millisecond
)

// Requests describe traffic. Each request is a flow of its own, sent once.
type Requests struct {
	To       netip.AddrPort
	Protocol Protocol // TCP by default
	Count    int      // 1 by default
	From     netip.Addr
	FromPort uint16
	// Timeout is per request. Without one it is generous, and the first failure
	// ends the run: set it where failures are expected.
	Timeout  time.Duration
	Parallel int // 8 by default
}

// Get makes count HTTP requests, each on a new connection.
func (h *Host) Get(to netip.AddrPort, count int) Replies {
	return h.Send(Requests{To: to, Count: count})
}

// Ask sends count UDP datagrams, each from a new socket.
func (h *Host) Ask(to netip.AddrPort, count int) Replies {
	return h.Send(Requests{To: to, Count: count, Protocol: UDP})
}

// Send makes the requests from this host.
func (h *Host) Send(r Requests) Replies {
	giveUp := r.Timeout == 0
	r.Timeout, r.Protocol = cmp.Or(r.Timeout, requestTimeout), cmp.Or(r.Protocol, TCP)
	replies := make(Replies, cmp.Or(r.Count, 1))
	var next atomic.Int64
	var failed atomic.Bool
	var workers sync.WaitGroup
	for range min(len(replies), cmp.Or(r.Parallel, 8)) {
		workers.Go(func() {
			for !failed.Load() {
				i := int(next.Add(1)) - 1
				if i >= len(replies) {
					return
				}
				replies[i] = parseReply(h.request(r))
				if errors.Is(replies[i].Err, syscall.ENETUNREACH) && h.hasRoute(r) {
					replies[i].Err = fmt.Errorf("%w: %w", errNoRoute, replies[i].Err)
				}
				if giveUp && replies[i].Err != nil {
					failed.Store(true)
				}
			}
		})
	}
	workers.Wait()
	return replies[:min(len(replies), int(next.Load()))]
}

// hasRoute connects a UDP socket, which sends nothing.
func (h *Host) hasRoute(r Requests) bool {
	conn, err := h.Open(Requests{To: r.To, From: r.From, Protocol: UDP})
	return err == nil && conn.Close() == nil
}

func (r Requests) dialer() *net.Dialer {
	dialer := &net.Dialer{Timeout: r.Timeout, KeepAlive: -1}
	if !r.From.IsValid() && r.FromPort == 0 {
		return dialer
	}
	dialer.LocalAddr = &net.TCPAddr{IP: r.From.AsSlice(), Port: int(r.FromPort)}
	if r.Protocol == UDP {
		dialer.LocalAddr = &net.UDPAddr{IP: r.From.AsSlice(), Port: int(r.FromPort)}
	}
	if r.FromPort != 0 {
		dialer.Control = func(_, _ string, socket syscall.RawConn) error {
			return socket.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEADDR, 1) })
		}
	}
	return dialer
}

// Open opens one TCP or UDP socket as the requests describe it.
func (h *Host) Open(r Requests) (net.Conn, error) {
	r.Timeout = cmp.Or(r.Timeout, requestTimeout)
	for deadline := time.Now().Add(r.Timeout); ; time.Sleep(time.Millisecond) {
		conn, err := h.dial(context.Background(), r.dialer(), string(cmp.Or(r.Protocol, TCP)), r.To.String())
		// A closed socket keeps its port until the last ACK, and while a child that another test has forked has yet to exec.
		if r.FromPort == 0 || !errors.Is(err, syscall.EADDRNOTAVAIL) || time.Now().After(deadline) {
			return conn, err
		}
	}
}

func (h *Host) request(r Requests) ([]byte, error) {
	if r.Protocol == SCTP {
		return h.askSCTP(r)
	}
	conn, err := h.Open(r)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if r.Protocol == UDP {
		return exchange(conn, r.Timeout)
	}
	_ = conn.SetDeadline(time.Now().Add(r.Timeout))
	if _, err := io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n"); err != nil {
		return nil, err
	}
	response, err := io.ReadAll(conn)
	_, body, _ := bytes.Cut(response, []byte("\r\n\r\n"))
	return body, err
}

// Exchange sends one datagram on a UDP socket and waits for the answer.
func Exchange(conn net.Conn, timeout time.Duration) Reply { return parseReply(exchange(conn, timeout)) }

func exchange(conn net.Conn, timeout time.Duration) ([]byte, error) {
	_ = conn.SetDeadline(time.Now().Add(timeout))
	if _, err := io.WriteString(conn, "?"); err != nil {
		return nil, err
	}
	buffer := make([]byte, 512)
	n, err := conn.Read(buffer)
	return buffer[:n], err
}

func parseReply(line []byte, err error) (reply Reply) {
	if err == nil && json.Unmarshal(line, &reply) != nil {
		err = fmt.Errorf("%q is no pod's answer", line)
	}
	reply.Err = err
	return reply
}

// AwaitPods waits until new TCP connections to an address reach all of these pods and no other.
func (h *Host) AwaitPods(t T, to netip.AddrPort, pods ...*Pod) {
	t.Helper()
	Eventually(t, fmt.Sprintf("%s reaches %v at %s", h, pods, to), func() error {
		if err := h.Send(Requests{To: to, Timeout: probeTimeout})[0].Err; err != nil {
			return err
		}
		// Enough that one pod too many, with an equal share, is missed less than once in a million.
		count := 16 * (len(pods) + 1)
		return h.Send(Requests{To: to, Count: count, Timeout: probeTimeout, Parallel: 32}).Reached(pods...)
	})
}

// Download fetches so many bytes from a pod.
func (h *Host) Download(from netip.AddrPort, size int) error {
	_, body, err := h.Fetch(fmt.Sprintf("http://%s/download?bytes=%d", from, size))
	if err == nil && len(body) != size {
		return fmt.Errorf("downloaded %d of %d bytes", len(body), size)
	}
	return err
}

// Upload sends so many bytes to a pod.
func (h *Host) Upload(to netip.AddrPort, size int) error {
	response, err := h.HTTP().Post(fmt.Sprintf("http://%s/upload", to), "", io.LimitReader(zeros{}, int64(size)))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	received, err := io.ReadAll(response.Body)
	if err == nil && string(received) != strconv.Itoa(size) {
		return fmt.Errorf("uploaded %s of %d bytes", received, size)
	}
	return err
}

// KeepSending repeats the requests in the background, with a short pause, until
// stop is called. stop returns all their replies.
func (h *Host) KeepSending(t T, r Requests) (stop func() Replies) {
	ctx, cancel := context.WithCancel(context.Background())
	var replies Replies
	var sender sync.WaitGroup
	sender.Go(func() {
		for running := true; running; running = sleep(ctx, 5*time.Millisecond) {
			replies = append(replies, h.Send(r)...)
		}
	})
	stop = func() Replies {
		cancel()
		sender.Wait()
		return replies
	}
	t.Cleanup(func() { stop() })
	return stop
}
