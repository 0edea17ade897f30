package conntrack

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

const (
	// requestsPerWrite keeps a write's replies within the smallest usual receive buffer.
	requestsPerWrite = 32
	// datagramSize is the most that the kernel puts in one datagram of a dump.
	datagramSize = 32 << 10
	eventBuffer  = 2 << 20
)

// ErrEventsLost says that events came faster than they were read.
var ErrEventsLost = errors.New("conntrack events were lost")

// Conn is a ctnetlink socket, for one goroutine at a time. The kernel answers
// within the call that asks, so no method waits. After an error, close it.
type Conn struct {
	fd       int
	datagram []byte
}

// Open opens a socket in the calling thread's network namespace.
func Open() (*Conn, error) { return open(0) }

// Listen opens a socket that queues an event for each entry that a packet makes; see Events.
// While it is open the kernel does extra work for every new flow.
func Listen() (*Conn, error) {
	c, err := open(1 << (unix.NFNLGRP_CONNTRACK_NEW - 1))
	if err != nil {
		return nil, err
	}
	if unix.SetsockoptInt(c.fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, eventBuffer) != nil {
		_ = unix.SetsockoptInt(c.fd, unix.SOL_SOCKET, unix.SO_RCVBUF, eventBuffer) // as much as the host allows
	}
	// Entries made over netlink name their sender; those made by packets name no one.
	const senderOffset = 12
	program := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: senderOffset},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: 0, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: datagramSize},
		{Code: unix.BPF_RET | unix.BPF_K, K: 0},
	}
	filter := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	if err := unix.SetsockoptSockFprog(c.fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &filter); err != nil {
		c.Close()
		return nil, fmt.Errorf("filter conntrack events: %w", err)
	}
	return c, nil
}

func open(groups uint32) (*Conn, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, unix.NETLINK_NETFILTER)
	if err != nil {
		return nil, fmt.Errorf("open a conntrack socket: %w", err)
	}
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}); err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("bind a conntrack socket: %w", err)
	}
	return &Conn{fd: fd, datagram: make([]byte, datagramSize)}, nil
}

// Close closes the socket.
func (c *Conn) Close() { _ = unix.Close(c.fd) }

// Dump visits the entries that pass the filter. The entry is valid during the
// call only, and visit must not use c. If the table changes meanwhile, an
// entry may be missed or come twice.
func (c *Conn) Dump(filter Filter, visit func(*Entry)) error {
	var request encoder
	request.message(msgGet, unix.NLM_F_DUMP, 0, unix.AF_UNSPEC, func() {
		if filter.Mask != 0 {
			request.uint32(ctaMark, filter.Mark)
			request.uint32(ctaMarkMask, filter.Mask)
		}
	})
	_, err := unix.Write(c.fd, request.buf)
	var entry Entry
	for done := false; !done && err == nil; {
		var n int
		if n, err = unix.Read(c.fd, c.datagram); err != nil {
			break
		}
		for r := range replies(c.datagram[:n]) {
			if r.kind == unix.NLMSG_DONE || r.kind == unix.NLMSG_ERROR {
				done, err = true, r.err()
			} else if r.decode(&entry) {
				visit(&entry)
			}
		}
	}
	if err != nil {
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
		if _, err := unix.Write(c.fd, b.buf[start:end]); err != nil {
			return fmt.Errorf("send conntrack requests: %w", err)
		}
		start = end
		err := c.drain(func(r reply) {
			if r.kind == unix.NLMSG_ERROR {
				result(int(r.sequence), nil, r.err())
			} else if r.decode(&entry) {
				result(int(r.sequence), &entry, nil)
			}
		}, requestsPerWrite+1)
		if err != nil {
			return fmt.Errorf("read conntrack replies: %w", err)
		}
	}
	return nil
}

// Events visits the queued events of a socket from Listen. It returns
// ErrEventsLost if the queue overflowed or held more than limit.
func (c *Conn) Events(limit int, visit func(*Entry)) error {
	var entry Entry
	err := c.drain(func(r reply) {
		if r.decode(&entry) {
			visit(&entry)
		}
	}, limit)
	if errors.Is(err, unix.ENOBUFS) {
		return ErrEventsLost
	}
	return err
}

func (c *Conn) drain(visit func(reply), limit int) error {
	for range limit {
		n, err := unix.Read(c.fd, c.datagram)
		if errors.Is(err, unix.EAGAIN) {
			return nil
		}
		if err != nil {
			return err
		}
		for r := range replies(c.datagram[:n]) {
			visit(r)
		}
	}
	return unix.ENOBUFS
}
