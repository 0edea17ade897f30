package lab

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"
)

// A Habit is what a held connection does.
type Habit string

// The habits of held connections.
const (
	Talk      Habit = "talk"      // the client speaks five times a second
	Push      Habit = "push"      // only the server speaks
	Idle      Habit = "idle"      // silent until it is checked
	Bulk      Habit = "bulk"      // about 1 MB a second each way
	Datagrams Habit = "datagrams" // like Talk over UDP; broken if another pod answers
)

var errSilent = fmt.Errorf("silent: %w", os.ErrDeadlineExceeded)

// Held is a set of open connections.
type Held struct {
	conns  []*heldConn
	cancel context.CancelFunc
	loops  sync.WaitGroup
}

type heldConn struct {
	net.Conn
	habit  Habit
	first  Reply
	reader *bufio.Reader
	wake   chan struct{}

	mu     sync.Mutex
	err    error
	rounds int
	stall  time.Duration
}

// Hold opens count connections, which take the habits in turn (Talk by
// default), and keeps them until Close or the end of the test.
func (h *Host) Hold(t T, to netip.AddrPort, count int, habits ...Habit) *Held {
	t.Helper()
	if len(habits) == 0 {
		habits = []Habit{Talk}
	}
	ctx, cancel := context.WithCancel(context.Background())
	held := &Held{cancel: cancel}
	t.Cleanup(held.Close)
	for i := range count {
		conn, err := h.openHeld(to, habits[i%len(habits)])
		if err != nil {
			t.Fatalf("opening connection %d of %d to %s: %v", i+1, count, to, err)
		}
		held.conns = append(held.conns, conn)
	}
	for _, conn := range held.conns {
		held.loops.Go(func() { conn.run(ctx) })
	}
	return held
}

func (h *Host) openHeld(to netip.AddrPort, habit Habit) (*heldConn, error) {
	protocol, path := TCP, "/echo"
	switch habit {
	case Datagrams:
		protocol = UDP
	case Push:
		path = "/stream"
	}
	conn, err := h.Open(Requests{To: to, Protocol: protocol})
	if err != nil {
		return nil, err
	}
	c := &heldConn{Conn: conn, habit: habit, reader: bufio.NewReader(conn), wake: make(chan struct{}, 1)}
	if protocol == UDP {
		c.first = Exchange(conn, requestTimeout)
	} else {
		_ = conn.SetDeadline(time.Now().Add(requestTimeout))
		_, _ = fmt.Fprintf(conn, "GET %s HTTP/1.0\r\n\r\n", path) // The read fails too.
		c.first = c.readReply()
		_ = conn.SetDeadline(time.Time{})
	}
	if c.first.Err != nil {
		_ = conn.Close()
	}
	return c, c.first.Err
}

// readReply returns the next line of JSON, skipping any HTTP header.
func (c *heldConn) readReply() Reply {
	for {
		if line, err := c.reader.ReadBytes('\n'); err != nil || line[0] == '{' {
			return parseReply(line, err)
		}
	}
}

func (c *heldConn) run(ctx context.Context) {
	const talkPause, bulkPause = 200 * time.Millisecond, 60 * time.Millisecond
	pause, payload := talkPause, make([]byte, 1)
	switch c.habit {
	case Push:
		pause = 0
	case Bulk:
		pause, payload = bulkPause, make([]byte, 64<<10)
	}
	sleep(ctx, rand.N(pause+1)) // Or all would speak at once.
	for c.await(ctx, pause) {
		began := time.Now()
		err := c.round(ctx, payload)
		c.mu.Lock()
		if c.err = err; err == nil {
			c.rounds++
			c.stall = max(c.stall, time.Since(began))
		}
		c.mu.Unlock()
		if err != nil {
			return
		}
	}
}

func (c *heldConn) await(ctx context.Context, pause time.Duration) bool {
	if c.habit != Idle {
		return sleep(ctx, pause)
	}
	select {
	case <-ctx.Done():
		return false
	case <-c.wake:
		return true
	}
}

// round waits for one sign of life from the pod.
func (c *heldConn) round(ctx context.Context, payload []byte) error {
	switch c.habit {
	case Push:
		return c.readReply().Err
	case Datagrams:
		for ctx.Err() == nil { // UDP may lose a datagram and remain the same flow.
			reply := Exchange(c, probeTimeout)
			if reply.Err == nil && reply.Pod != c.first.Pod {
				return fmt.Errorf("moved to %s", reply.Pod)
			} else if reply.Err == nil {
				return nil
			} else if !reply.TimedOut() {
				sleep(ctx, probeTimeout)
			}
		}
		return ctx.Err()
	default:
		if _, err := c.Write(payload); err != nil {
			return err
		}
		_, err := io.ReadFull(c.reader, payload)
		return err
	}
}

func (c *heldConn) progress() (rounds int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.rounds, c.err
}

// To returns a view of the connections that reached one pod, for Check and NoneBroken.
func (h *Held) To(pod *Pod) *Held {
	return &Held{conns: slices.DeleteFunc(slices.Clone(h.conns), func(c *heldConn) bool { return c.first.Pod != pod.Name }), cancel: func() {}}
}

// Replies returns the first answer on each connection.
func (h *Held) Replies() (replies Replies) {
	for _, c := range h.conns {
		replies = append(replies, c.first)
	}
	return replies
}

// Check waits until each connection has heard from its pod anew. It returns the
// first answers, with Err set for those that failed or stayed silent for the whole limit.
func (h *Held) Check(limit time.Duration) Replies {
	replies, goals := h.Replies(), make([]int, len(h.conns))
	for i, c := range h.conns {
		rounds, _ := c.progress()
		goals[i] = rounds + 2 // The round under way may have been answered already.
	}
	for deadline, waiting := time.Now().Add(limit), true; waiting; time.Sleep(20 * time.Millisecond) {
		waiting = false
		for i, c := range h.conns {
			rounds, err := c.progress()
			if err == nil && rounds < goals[i] {
				err = errSilent
				waiting = waiting || time.Now().Before(deadline)
				select {
				case c.wake <- struct{}{}:
				default:
				}
			}
			replies[i].Err = err
		}
	}
	for i, c := range h.conns {
		if err := replies[i].Err; err != nil {
			replies[i].Err = fmt.Errorf("%s connection from %s to %s: %w", c.habit, c.LocalAddr(), c.first.Pod, err)
		}
	}
	return replies
}

// NoneBroken fails the test unless every connection still works.
func (h *Held) NoneBroken(t T) {
	t.Helper()
	h.Check(Patience / 2).AllAnswered(t)
}

// LongestStall returns the longest wait for an answer that did come.
func (h *Held) LongestStall() (longest time.Duration) {
	for _, c := range h.conns {
		c.mu.Lock()
		longest = max(longest, c.stall)
		c.mu.Unlock()
	}
	return longest
}

// Close closes the connections.
func (h *Held) Close() {
	h.cancel()
	for _, c := range h.conns {
		_ = c.Close()
	}
	h.loops.Wait()
}
