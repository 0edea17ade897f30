// Package transport keeps the authenticated sessions over which nodes replicate flows.
package transport

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

const (
	dialTimeout        = time.Second
	minPause, maxPause = 50 * time.Millisecond, time.Second
	// maxHandshakes is for each node's address. Pods may share it, so a new connection displaces the oldest.
	maxHandshakes = 16
)

var errOutdated = errors.New("the session's key or full copy is out of date")

// Config is what a transport keeps for life.
type Config struct {
	Node model.NodeName
	Port uint16
	// Serve runs each session, and must call its Receive. A newer one of the same Link may begin meanwhile.
	Serve func(*Session)
	// OnHost runs a function that opens a socket. Tests run it in a network namespace.
	OnHost func(open func() error) error
}

// Desired says with whom to have sessions.
type Desired struct {
	Address netip.Addr
	// Listen opens the port, to the nodes in Accept only.
	Listen       bool
	Dial, Accept []plan.RemoteNode
	// Keys are the shared keys, the current one first.
	Keys [][]byte
}

// Status is a transport's state.
type Status struct {
	// Peers are the edges with a dialled session, Missing the others, and Unreachable those to which not even TCP connects.
	Peers, Missing, Unreachable []model.NodeName
	// Lag is the slowest peer's.
	Lag time.Duration
	// Rejected counts connections that came from no node or proved no key.
	Rejected uint64
	Err      error
}

// Transport is safe for concurrent use. Only Close waits for a session or for the network.
type Transport struct {
	Config
	running sync.WaitGroup

	mu         sync.Mutex
	desired    Desired
	epoch      uint64
	keys       keyring
	keyErr     error
	tasks      map[model.NodeName]*task
	sessions   map[Link]*Session
	handshakes map[netip.Addr][]net.Conn
	rejected   uint64
}

// task keeps a session to one edge or, under this node's own name, the listener.
type task struct {
	from, to netip.Addr
	stop     context.CancelFunc
	retry    chan struct{}
	err      error
}

// New returns a transport that does nothing until Set is called.
func New(config Config) *Transport {
	return &Transport{Config: config, tasks: map[model.NodeName]*task{}, sessions: map[Link]*Session{}, handshakes: map[netip.Addr][]net.Conn{}}
}

func (t *Transport) locked(f func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	f()
}

// Set makes the listener and the sessions agree with what is desired.
// With restart it ends them all, so that every peer sends a new full copy.
func (t *Transport) Set(desired Desired, restart bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.keys == nil || !slices.EqualFunc(desired.Keys, t.desired.Keys, bytes.Equal) {
		t.keys, t.keyErr = newKeyring(desired.Keys)
	}
	if t.desired = desired; restart || t.epoch == 0 {
		t.epoch = rand.Uint64()
	}
	wanted := map[model.NodeName]netip.Addr{}
	for _, edge := range desired.Dial {
		wanted[edge.Name] = edge.Underlay
	}
	if desired.Listen {
		wanted[t.Node] = desired.Address
	}
	for name, job := range t.tasks {
		if restart || len(t.keys) == 0 || job.from != desired.Address || job.to != wanted[name] {
			job.stop()
			delete(t.tasks, name)
		}
	}
	for name, to := range wanted {
		if t.tasks[name] == nil && len(t.keys) > 0 {
			ctx, stop := context.WithCancel(context.Background())
			job := &task{from: desired.Address, to: to, stop: stop, retry: make(chan struct{}, 1)}
			t.tasks[name] = job
			t.running.Go(func() { t.keep(ctx, name, job) })
		}
	}
	for link, s := range t.sessions {
		if s.Closed() || t.keys.find(s.key) == nil {
			s.Close(errOutdated)
			delete(t.sessions, link)
		}
	}
}

// Status returns the current state.
func (t *Transport) Status() Status {
	t.mu.Lock()
	defer t.mu.Unlock()
	status := Status{Rejected: t.rejected}
	if listener := t.tasks[t.Node]; listener != nil {
		status.Err = listener.err
	}
	for _, edge := range t.desired.Dial {
		status.Err = cmp.Or(t.keyErr, status.Err)
		if s := t.sessions[Link{edge.Name, true}]; s != nil && !s.Closed() {
			status.Peers, status.Lag = append(status.Peers, edge.Name), max(status.Lag, time.Duration(s.lag.Load()))
			continue
		}
		status.Missing = append(status.Missing, edge.Name)
		if job := t.tasks[edge.Name]; job != nil {
			status.Err = cmp.Or(status.Err, job.err)
			if failure, ok := errors.AsType[*net.OpError](job.err); ok && failure.Op == "dial" {
				status.Unreachable = append(status.Unreachable, edge.Name)
			}
		}
	}
	slices.Sort(status.Peers)
	return status
}

// Close ends all sessions and waits for their goroutines.
func (t *Transport) Close() {
	t.Set(Desired{}, true)
	t.running.Wait()
}

func (t *Transport) keep(ctx context.Context, name model.NodeName, job *task) {
	attempt := t.dial
	if name == t.Node {
		attempt = t.listen
	}
	for pause := minPause; ctx.Err() == nil; pause = min(2*pause, maxPause) {
		start := time.Now()
		err := attempt(ctx, name, job)
		t.locked(func() { job.err = err })
		if time.Since(start) > 2*maxPause {
			pause = minPause
		}
		select {
		case <-ctx.Done():
		case <-job.retry:
		case <-time.After(pause - time.Since(start)):
		}
	}
}

func (t *Transport) dial(ctx context.Context, edge model.NodeName, job *task) error {
	var conn net.Conn
	dialer := net.Dialer{Timeout: dialTimeout, KeepAlive: -1, LocalAddr: &net.TCPAddr{IP: job.from.AsSlice()}}
	err := t.OnHost(func() (err error) {
		conn, err = dialer.DialContext(ctx, "tcp", netip.AddrPortFrom(job.to, t.Port).String())
		return err
	})
	if err == nil {
		err = t.serve(ctx, conn, edge)
	}
	return fmt.Errorf("replicate to %s: %w", edge, err)
}

func (t *Transport) listen(ctx context.Context, _ model.NodeName, job *task) error {
	var listener net.Listener
	err := t.OnHost(func() (err error) {
		listener, err = (&net.ListenConfig{KeepAlive: -1}).Listen(ctx, "tcp", netip.AddrPortFrom(job.to, t.Port).String())
		return err
	})
	if err == nil {
		defer listener.Close()
		defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
		t.locked(func() { job.err = nil })
	}
	for err == nil {
		var conn net.Conn
		if conn, err = listener.Accept(); err == nil && t.admit(conn) {
			t.running.Go(func() { _ = t.serve(ctx, conn, "") }) // the side that dialled reports why it ended
		}
	}
	return fmt.Errorf("listen for replication: %w", err)
}

func sourceOf(conn net.Conn) netip.Addr {
	return conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
}

// admit closes a stranger's connection at once, so that it takes no node's place.
func (t *Transport) admit(conn net.Conn) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	source := sourceOf(conn)
	if !slices.ContainsFunc(t.desired.Accept, func(n plan.RemoteNode) bool { return n.Underlay == source }) {
		t.rejected++
		_ = conn.Close()
		return false
	}
	waiting := append(t.handshakes[source], conn)
	if len(waiting) > maxHandshakes {
		_, waiting = waiting[0].Close(), waiting[1:]
	}
	t.handshakes[source] = waiting
	return true
}

// serve runs a session to its end. For an accepted connection, edge is empty.
func (t *Transport) serve(ctx context.Context, conn net.Conn, edge model.NodeName) error {
	t.mu.Lock()
	own, secure := greeting{t.Node, t.epoch}, tls.Server(conn, t.keys.serverConfig())
	if edge != "" {
		secure = tls.Client(conn, t.keys.clientConfig())
	}
	t.mu.Unlock()
	s := openSession(ctx, secure, own, edge)
	if t.register(s, conn) {
		t.running.Go(func() { s.Close(s.transmit()) })
		t.Serve(s)
	}
	return context.Cause(s.ctx)
}

func (t *Transport) register(s *Session, conn net.Conn) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.handshakes[sourceOf(conn)] = slices.DeleteFunc(t.handshakes[sourceOf(conn)], func(c net.Conn) bool { return c == conn })
	if s.Closed() || t.keys.find(s.key) == nil {
		if s.Close(errOutdated); !s.Dialled {
			t.rejected++
		}
		return false
	}
	if old := t.sessions[s.Link]; old != nil {
		old.Close(errOutdated)
	}
	t.sessions[s.Link] = s
	// The peer is back, so do not wait for a timeout to tell that our own session is dead.
	if job, out := t.tasks[s.Node], t.sessions[Link{s.Node, true}]; job != nil && (out == nil || out.Closed() || out.epoch != s.epoch) {
		if out != nil {
			out.Close(errOutdated)
		}
		signal(job.retry)
	}
	return true
}
