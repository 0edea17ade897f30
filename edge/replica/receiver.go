package replica

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/edgelb/edgelb/edge/plan"
)

// Strangers can make a listener do no more than this many handshakes at once.
const (
	maxHandshakes          = 256
	maxHandshakesPerSource = 4
	acceptPause            = 100 * time.Millisecond
)

var (
	errReplaced  = errors.New("the peer opened a newer session")
	errNotAnEdge = errors.New("flows from a node that is not an edge")
)

// listen accepts sessions until the returned function is called.
func (r *Replicator) listen(address netip.AddrPort) (stop func(), err error) {
	ctx, cancel := context.WithCancel(r.ctx)
	var listener net.Listener
	err = r.host(func() error {
		listener, err = (&net.ListenConfig{KeepAlive: -1}).Listen(ctx, "tcp", address.String())
		return err
	})
	if err != nil {
		cancel()
		return nil, fmt.Errorf("listen for replication: %w", err)
	}
	handshakes := &handshakeLimit{bySource: map[string]int{}}
	r.running.Go(func() {
		for ctx.Err() == nil {
			conn, err := listener.Accept()
			if err != nil {
				select {
				case <-ctx.Done():
				case <-time.After(acceptPause):
				}
				continue
			}
			source, _, _ := net.SplitHostPort(conn.RemoteAddr().String())
			if !handshakes.enter(source) {
				r.rejected.Add(1)
				_ = conn.Close()
				continue
			}
			r.running.Go(func() {
				own := r.credentials.Load()
				session, err := openSession(ctx, tls.Server(conn, own.keys.serverConfig()), own.hello)
				handshakes.leave(source)
				if err != nil {
					r.rejected.Add(1)
				} else {
					err = r.receive(session)
					session.close(err)
				}
				r.Log.Debug("replication connection ended", "from", source, "error", err)
			})
		}
	})
	return func() { cancel(); _ = listener.Close() }, nil
}

// receive applies what one session brings. While it does it reads nothing, so TCP bounds the backlog.
func (r *Replicator) receive(s *session) error {
	r.inLoop(s.ctx, func() { r.welcome(s) })
	defer r.inLoop(r.ctx, func() {
		if r.inbound[s.peer.node] == s {
			delete(r.inbound, s.peer.node)
		}
	})
	for lastAnswer := time.Now(); ; {
		messages, err := s.read()
		if err != nil {
			return err
		}
		var pins []plan.Pin
		r.inLoop(s.ctx, func() { pins = r.apply(s, messages) })
		if len(pins) > 0 {
			if err := r.Pinner.Pin(pins); err != nil {
				r.inLoop(s.ctx, func() { r.report(fmt.Errorf("pin flows: %w", err)) })
				return err
			}
		}
		answer := message{kind: kindPing}
		for i := range messages {
			if m := &messages[i]; m.kind == kindPing {
				answer.stamp = m.stamp
			} else if m.kind == kindCopied {
				r.inLoop(s.ctx, func() { r.copied[s.peer.node] = true })
			}
		}
		// A ping with no stamp is a sign of life during a long copy.
		if answer.stamp != 0 || time.Since(lastAnswer) > pingInterval {
			if err := s.write(answer.appendTo(nil)); err != nil {
				return err
			}
			lastAnswer = time.Now()
		}
	}
}

func (r *Replicator) welcome(s *session) {
	if old := r.inbound[s.peer.node]; old != nil {
		old.close(errReplaced)
	}
	r.inbound[s.peer.node] = s
	// The peer is back, so do not wait for a timeout to tell that our own session is dead.
	if out := r.senders[s.peer.node]; out != nil {
		if out.session == nil {
			signal(out.redial)
		} else if out.session.peer.epoch != s.peer.epoch {
			out.session.close(errResync)
			signal(out.redial)
		}
	}
}

// apply installs the flows among the messages, and returns the pins.
func (r *Replicator) apply(from *session, messages []message) (pins []plan.Pin) {
	node := from.peer.node
	mac := node.MAC()
	news := make([]message, 0, len(messages))
	for i := range messages {
		switch m := &messages[i]; {
		case m.kind < kindPin:
		case !r.replicated(m.key.Destination.Addr()):
			r.counters.Refused++
			if len(r.unknown) < maxUnknown {
				r.unknown[m.key.Destination.Addr()] = true
			}
		case m.kind != kindPin:
			news = append(news, *m)
		case r.Pinner != nil:
			pins = append(pins, pinOf(m.key, mac))
		}
	}
	if len(news) > 0 && r.senders[node] == nil {
		// It will dial again, by when this node may have heard of it.
		r.counters.Refused += uint64(len(news))
		from.close(errNotAnEdge)
		return nil
	}
	r.counters.Received += uint64(len(news) + len(pins))
	if err := r.receiveFlows(news); err != nil {
		r.fail(err)
		from.close(err)
	}
	return pins
}

type handshakeLimit struct {
	mu       sync.Mutex
	total    int
	bySource map[string]int
}

func (h *handshakeLimit) enter(source string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.total >= maxHandshakes || h.bySource[source] >= maxHandshakesPerSource {
		return false
	}
	h.total++
	h.bySource[source]++
	return true
}

func (h *handshakeLimit) leave(source string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.total--
	if h.bySource[source]--; h.bySource[source] == 0 {
		delete(h.bySource, source)
	}
}
