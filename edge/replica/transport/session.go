package transport

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/edgelb/edgelb/edge/cadence"
	"github.com/edgelb/edgelb/edge/model"
)

const (
	pingInterval = time.Second
	// silenceLimit ends a session. The next one begins with a full copy, so nothing is lost.
	silenceLimit = 5 * time.Second
	readSize     = 16 << 10
	// maxQueued is the backlog at which a session takes no more.
	maxQueued = 16 << 20
)

var errTooSlow = errors.New("the peer does not keep up")

// Link names a session. Two edges have two, one dialled by each.
type Link struct {
	Node model.NodeName
	// Dialled is true if this node made the connection.
	Dialled bool
}

// Session is an authenticated connection.
type Session struct {
	Link
	// Close ends the session from any goroutine, and never blocks.
	Close context.CancelCauseFunc

	ctx      context.Context //nolint:containedctx // it is the session's lifetime
	conn     *tls.Conn
	key      keyID
	epoch    uint64
	start    time.Time
	unparsed []byte
	batch    Batch
	// lag is the time that the last ping took to be applied and come back.
	lag atomic.Int64

	ready chan struct{}
	mu    sync.Mutex
	queue []byte
}

// Closed reports whether the session has ended.
func (s *Session) Closed() bool { return s.ctx.Err() != nil }

// Send queues encoded messages. It never blocks.
func (s *Session) Send(b []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.queue) >= maxQueued {
		s.Close(errTooSlow)
		return
	}
	s.queue = append(s.queue, b...)
	signal(s.ready)
}

// openSession exchanges hellos. The session is closed if that fails, or if another node answers than the edge that was dialled.
func openSession(ctx context.Context, conn *tls.Conn, own greeting, edge model.NodeName) *Session {
	s := &Session{conn: conn, start: time.Now(), unparsed: make([]byte, 0, readSize), ready: make(chan struct{}, 1)}
	s.ctx, s.Close = context.WithCancelCause(ctx)
	context.AfterFunc(s.ctx, func() { _ = conn.NetConn().Close() })
	_ = conn.SetDeadline(s.start.Add(silenceLimit))
	_, err := conn.Write(own.encode())
	for err == nil && s.batch.node == "" && len(s.batch.Messages) == 0 {
		err = s.read()
	}
	s.Link, s.epoch, s.key = Link{s.batch.node, edge != ""}, s.batch.epoch, keyID(conn.ConnectionState().NegotiatedProtocol)
	if err != nil || s.Node == "" || s.Dialled && s.Node != edge {
		s.Close(cmp.Or(err, fmt.Errorf("its address answers as node %q", s.Node)))
	}
	return s
}

func (s *Session) read() error {
	n, err := s.conn.Read(s.unparsed[len(s.unparsed):cap(s.unparsed)])
	rest, parseErr := s.batch.Parse(s.unparsed[:len(s.unparsed)+n])
	s.unparsed = append(s.unparsed[:0], rest...)
	return cmp.Or(err, parseErr)
}

// Receive hands over the messages until the session ends. It reads nothing while apply runs, so TCP bounds the backlog.
func (s *Session) Receive(apply func([]Message)) error {
	for lastAnswer := time.Now(); !s.Closed(); {
		if len(s.batch.Messages) > 0 {
			apply(s.batch.Messages)
		}
		if stamp := s.batch.stamp; s.Dialled && stamp > 0 {
			s.lag.Store(int64(time.Since(s.start) - stamp))
		} else if !s.Dialled && (stamp > 0 || time.Since(lastAnswer) > pingInterval) {
			s.Send(encodePing(stamp)) // with no stamp, a sign of life during a long copy
			lastAnswer = time.Now()
		}
		s.batch = Batch{}
		_ = s.conn.SetReadDeadline(time.Now().Add(silenceLimit))
		if err := s.read(); err != nil {
			s.Close(err)
		}
	}
	return context.Cause(s.ctx)
}

// transmit writes the queue and, on the side that dialled, the pings.
func (s *Session) transmit() error {
	nextPing := time.NewTimer(cadence.Until(s.start, pingInterval))
	if !s.Dialled {
		nextPing.Stop()
	}
	for {
		select {
		case <-s.ctx.Done():
			return nil
		case <-nextPing.C:
			nextPing.Reset(cadence.Until(time.Now(), pingInterval))
			s.Send(encodePing(time.Since(s.start)))
		case <-s.ready:
		}
		s.mu.Lock()
		queue := s.queue
		s.queue = nil
		s.mu.Unlock()
		// Each piece has a deadline of its own: a long copy is fine, a stalled one is not.
		for piece := range slices.Chunk(queue, 4*readSize) {
			_ = s.conn.SetWriteDeadline(time.Now().Add(silenceLimit))
			if _, err := s.conn.Write(piece); err != nil {
				return err
			}
		}
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
