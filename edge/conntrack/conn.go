package conntrack

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/internal/nl"
)

const (
	// requestsPerWrite keeps a write's replies within the smallest usual receive buffer.
	requestsPerWrite = 32
	eventQueue       = 2 << 20
)

// ErrEventsLost says that events came faster than they were read.
var ErrEventsLost = errors.New("conntrack events were lost")

// Conn is a ctnetlink socket, for one goroutine at a time. No method waits. After an error, close it.
type Conn struct{ socket *nl.Conn }

// Open opens a socket in the calling thread's network namespace.
func Open() (*Conn, error) { return wrap(nl.Open(unix.NETLINK_NETFILTER)) }

// Listen opens a socket that queues an event for each entry that a packet makes; see Events.
// While it is open the kernel does extra work for every new flow.
func Listen() (*Conn, error) {
	// Entries made over netlink name their sender; those made by packets name no one.
	return wrap(nl.Listen(unix.NETLINK_NETFILTER, eventQueue, nl.OnlyFrom(0), unix.NFNLGRP_CONNTRACK_NEW))
}

func wrap(socket *nl.Conn, err error) (*Conn, error) {
	if err != nil {
		return nil, fmt.Errorf("conntrack: %w", err)
	}
	return &Conn{socket}, nil
}

// Close closes the socket.
func (c *Conn) Close() { _ = c.socket.Close() }

// Dump visits the entries that pass the filter. The entry is valid during the
// call only, and visit must not use c. If the table changes meanwhile, an
// entry may be missed or come twice.
func (c *Conn) Dump(filter Filter, visit func(*Entry)) error {
	var request nl.Encoder
	request.Request(nl.Header{Type: msgGet, Flags: unix.NLM_F_DUMP}, func() {
		if filter.Mask != 0 {
			request.Uint32(ctaMark, filter.Mark)
			request.Uint32(ctaMarkMask, filter.Mask)
		}
	})
	if err := c.socket.Exchange(request.Buffer, eachEntry(visit)); err != nil {
		return fmt.Errorf("list conntrack entries: %w", err)
	}
	return nil
}

// Run sends a batch and empties it. It calls result with the index of each
// request that found an entry or failed; result must not use c or the batch.
func (c *Conn) Run(b *Batch, result func(index int, found *Entry, err error)) error {
	defer func() { *b = Batch{} }()
	var entry Entry
	for first, start := 0, 0; first < b.Len(); first += requestsPerWrite {
		end := b.ends[min(first+requestsPerWrite, b.Len())-1]
		if err := c.socket.Send(b.out.Buffer[start:end]); err != nil {
			return fmt.Errorf("send conntrack requests: %w", err)
		}
		start = end
		err := c.socket.Receive(requestsPerWrite+1, func(m nl.Message) {
			if err := m.Err(); err != nil {
				result(int(m.Header.Sequence), nil, err)
			} else if decode(m, &entry) {
				result(int(m.Header.Sequence), &entry, nil)
			}
		})
		if err != nil {
			return fmt.Errorf("read conntrack replies: %w", err)
		}
	}
	return nil
}

// Events visits the queued events of a socket from Listen. It returns
// ErrEventsLost if the queue overflowed or held more than limit.
func (c *Conn) Events(limit int, visit func(*Entry)) error {
	err := c.socket.Receive(limit, eachEntry(visit))
	if errors.Is(err, unix.ENOBUFS) {
		return ErrEventsLost
	}
	return err
}

func eachEntry(visit func(*Entry)) func(nl.Message) {
	var entry Entry
	return func(m nl.Message) {
		if decode(m, &entry) {
			visit(&entry)
		}
	}
}
