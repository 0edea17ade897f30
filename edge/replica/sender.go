package replica

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/edgelb/edgelb/edge/cadence"
	"github.com/edgelb/edgelb/edge/model"
)

const (
	dialTimeout          = time.Second
	minRedial, maxRedial = 50 * time.Millisecond, time.Second
)

// sender keeps a session to one edge. Its plain fields belong to the replicator's loop.
type sender struct {
	peer   model.NodeName
	to     netip.AddrPort
	stop   context.CancelFunc
	redial chan struct{}
	// lag is the time that the last ping took to be applied and come back.
	lag atomic.Int64

	session *session
	queue   *queue
	// err is why there is no session; unreachable says that not even TCP connected.
	err         error
	unreachable bool
}

func (r *Replicator) startSender(peer model.NodeName, from netip.Addr, to netip.AddrPort) *sender {
	ctx, stop := context.WithCancel(r.ctx)
	s := &sender{peer: peer, to: to, stop: stop, redial: make(chan struct{}, 1)}
	dialer := &net.Dialer{Timeout: dialTimeout, KeepAlive: -1, LocalAddr: &net.TCPAddr{IP: from.AsSlice()}}
	r.running.Go(func() {
		for pause := minRedial; ; pause = min(2*pause, maxRedial) {
			start := time.Now()
			conn, err := r.host.dial(ctx, dialer, to.String())
			unreachable := err != nil
			if err == nil {
				err = r.send(ctx, s, conn)
			}
			r.inLoop(ctx, func() {
				if s.session != nil {
					r.Log.Info("replication to an edge stopped", "edge", peer, "error", err)
				}
				s.session, s.queue, s.unreachable = nil, nil, unreachable
				s.err = fmt.Errorf("replicate to %s: %w", peer, err)
			})
			if !unreachable && time.Since(start) > maxRedial {
				pause = minRedial
			}
			select {
			case <-ctx.Done():
				return
			case <-s.redial:
			case <-time.After(pause - time.Since(start)):
			}
		}
	})
	return s
}

// send runs one session: a full copy, then news as it comes.
func (r *Replicator) send(ctx context.Context, s *sender, conn net.Conn) error {
	own := r.credentials.Load()
	session, err := openSession(ctx, tls.Client(conn, own.keys.clientConfig()), own.hello)
	if err != nil {
		return err
	}
	if session.peer.node != s.peer {
		session.close(fmt.Errorf("%s answers as node %q", s.to, session.peer.node))
	}
	var q *queue
	r.inLoop(session.ctx, func() {
		q = newQueue(r.fullCopy())
		s.session, s.queue, s.err, s.unreachable = session, q, nil, false
	})
	if q == nil {
		return context.Cause(session.ctx)
	}
	start := time.Now()
	r.running.Go(func() { session.close(s.readPings(session, start)) })
	ping := time.NewTimer(cadence.Until(start, pingInterval))
	defer ping.Stop()
	for {
		var next []byte
		select {
		case <-session.ctx.Done():
			return context.Cause(session.ctx)
		case <-q.ready:
			next = q.take()
		case <-ping.C:
			ping.Reset(cadence.Until(time.Now(), pingInterval))
			next = (&message{kind: kindPing, stamp: time.Since(start)}).appendTo(q.take())
		}
		if err := session.write(next); err != nil {
			session.close(err)
		}
	}
}

func (s *sender) readPings(session *session, start time.Time) error {
	for {
		messages, err := session.read()
		if err != nil {
			return err
		}
		if last := &messages[len(messages)-1]; last.kind == kindPing && last.stamp > 0 {
			s.lag.Store(int64(time.Since(start) - last.stamp))
		}
	}
}
