package replica

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"time"
)

const (
	pingInterval = time.Second
	// silenceLimit ends a session. The next one begins with a full copy, so nothing is lost.
	silenceLimit = 5 * time.Second
	readSize     = 16 << 10
	// maxQueued bounds the news that waits for one peer, beside its full copy.
	maxQueued = 16 << 20
)

var errTooSlow = errors.New("the peer does not keep up")

// session is an authenticated connection. Flows go one way, from the side that dialled.
type session struct {
	conn *tls.Conn
	peer hello
	key  keyID
	// close ends the session from any goroutine, and never blocks.
	close context.CancelCauseFunc
	ctx   context.Context //nolint:containedctx // it is the session's lifetime

	unparsed []byte
	early    []message // read together with the hello
}

// openSession does the handshake and exchanges hellos.
func openSession(ctx context.Context, conn *tls.Conn, own hello) (*session, error) {
	s := &session{conn: conn, unparsed: make([]byte, 0, readSize)}
	s.ctx, s.close = context.WithCancelCause(ctx)
	context.AfterFunc(s.ctx, func() { _ = conn.NetConn().Close() })
	_ = conn.SetDeadline(time.Now().Add(silenceLimit))
	err := s.write((&message{kind: kindHello, hello: own}).appendTo(nil))
	var first []message
	if err == nil {
		first, err = s.read()
	}
	if err == nil && first[0].kind != kindHello {
		err = errMalformed
	}
	if err != nil {
		s.close(err)
		return nil, err
	}
	s.peer, s.early = first[0].hello, first[1:]
	s.key = keyID(conn.ConnectionState().NegotiatedProtocol)
	return s, nil
}

// read returns one or more messages.
func (s *session) read() (messages []message, err error) {
	messages, s.early = s.early, nil
	_ = s.conn.SetReadDeadline(time.Now().Add(silenceLimit))
	for len(messages) == 0 {
		n, err := s.conn.Read(s.unparsed[len(s.unparsed):cap(s.unparsed)])
		if err != nil {
			return nil, err
		}
		var rest []byte
		if messages, rest, err = parseMessages(nil, s.unparsed[:len(s.unparsed)+n]); err != nil {
			return nil, err
		}
		s.unparsed = append(s.unparsed[:0], rest...)
	}
	return messages, nil
}

// write gives each piece a deadline of its own: a long copy is fine, a stalled one is not.
func (s *session) write(b []byte) error {
	for len(b) > 0 {
		piece := min(len(b), 4*readSize)
		_ = s.conn.SetWriteDeadline(time.Now().Add(silenceLimit))
		if _, err := s.conn.Write(b[:piece]); err != nil {
			return err
		}
		b = b[piece:]
	}
	return nil
}

// queue holds encoded messages for one session.
type queue struct {
	ready chan struct{}

	mu      sync.Mutex
	pending []byte
	limit   int
}

func newQueue(fullCopy []byte) *queue {
	q := &queue{ready: make(chan struct{}, 1), pending: fullCopy, limit: len(fullCopy) + maxQueued}
	signal(q.ready)
	return q
}

// push reports whether there was room.
func (q *queue) push(b []byte) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.pending)+len(b) > q.limit {
		return false
	}
	q.pending = append(q.pending, b...)
	signal(q.ready)
	return true
}

func (q *queue) take() (b []byte) {
	q.mu.Lock()
	defer q.mu.Unlock()
	b, q.pending, q.limit = q.pending, nil, maxQueued
	return b
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// host opens sockets. Tests open them in a network namespace of their own.
type host func(open func() error) error

func thisHost(open func() error) error { return open() }

func (h host) dial(ctx context.Context, dialer *net.Dialer, address string) (conn net.Conn, err error) {
	err = h(func() error {
		conn, err = dialer.DialContext(ctx, "tcp", address)
		return err
	})
	return conn, err
}
