// Package nl is edgelb's netlink socket, for netfilter and for the kernel's events.
//
// mdlayher/netlink opens the sockets and parses the headers. Its Receive waits, and like its
// attribute codec it copies all that it handles, which nearly doubles the cost of a conntrack
// dump. So reading and attributes are done here, in place.
package nl

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/mdlayher/netlink"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// datagramSize is more than the kernel puts in one datagram.
const datagramSize = 64 << 10

// Conn is a netlink socket. The kernel answers within the call that asks, so no method waits.
// Exchange and Close are safe for concurrent use.
type Conn struct {
	// Port names this socket as the sender of the events that it causes.
	Port uint32

	mutex    sync.Mutex
	fd       int
	datagram []byte
}

// Open opens a socket of a protocol, such as NETLINK_NETFILTER, in the calling thread's network namespace.
func Open(protocol int) (*Conn, error) {
	return open(protocol, func(conn *netlink.Conn) error { return conn.SetOption(netlink.CapAcknowledge, true) })
}

// Listen opens a socket that queues up to so many bytes of the groups' events. A nil filter passes all.
func Listen(protocol, queue int, filter []bpf.Instruction, groups ...uint32) (*Conn, error) {
	c, err := open(protocol, func(conn *netlink.Conn) error {
		program, err := bpf.Assemble(filter)
		if len(program) > 0 {
			err = conn.SetBPF(program)
		}
		for _, group := range groups {
			err = cmp.Or(err, conn.JoinGroup(group))
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	// The library would settle for a short queue, and not say so.
	if err := unix.SetsockoptInt(c.fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, queue); err != nil {
		return nil, errors.Join(fmt.Errorf("size a netlink queue, which needs CAP_NET_ADMIN: %w", err), c.Close())
	}
	return c, nil
}

// OnlyFrom is a filter for the events that the socket with this port caused. Port 0 is the kernel's.
func OnlyFrom(port uint32) []bpf.Instruction { return senderFilter(bpf.JumpEqual, port) }

// NotFrom is a filter for all other events.
func NotFrom(port uint32) []bpf.Instruction { return senderFilter(bpf.JumpNotEqual, port) }

func senderFilter(passes bpf.JumpTest, port uint32) []bpf.Instruction {
	const senderOffset = 12 // of nlmsg_pid, which a filter loads as big-endian
	return []bpf.Instruction{
		bpf.LoadAbsolute{Off: senderOffset, Size: 4},
		bpf.JumpIf{Cond: passes, Val: binary.BigEndian.Uint32(binary.NativeEndian.AppendUint32(nil, port)), SkipFalse: 1},
		bpf.RetConstant{Val: datagramSize},
		bpf.RetConstant{Val: 0},
	}
}

// open keeps a duplicate of the library's descriptor. The original is in Go's
// poller, which would wake a thread for every event, at five times the cost of reading it.
func open(protocol int, setUp func(*netlink.Conn) error) (*Conn, error) {
	conn, err := netlink.Dial(protocol, nil)
	if err != nil {
		return nil, fmt.Errorf("open a netlink socket: %w", err)
	}
	defer conn.Close()
	raw, err := conn.SyscallConn()
	if err := cmp.Or(err, setUp(conn)); err != nil {
		return nil, fmt.Errorf("set up a netlink socket: %w", err)
	}
	c := &Conn{Port: conn.PID(), datagram: make([]byte, datagramSize)}
	controlErr := raw.Control(func(fd uintptr) { c.fd, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	if err := cmp.Or(controlErr, err); err != nil {
		return nil, fmt.Errorf("duplicate a netlink socket: %w", err)
	}
	return c, nil
}

// Subscribe joins a group of events, or leaves it.
func (c *Conn) Subscribe(group int, join bool) error {
	option := unix.NETLINK_DROP_MEMBERSHIP
	if join {
		option = unix.NETLINK_ADD_MEMBERSHIP
	}
	return unix.SetsockoptInt(c.fd, unix.SOL_NETLINK, option, group)
}

// Close closes the socket.
func (c *Conn) Close() error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	fd := c.fd
	c.fd = -1
	return unix.Close(fd)
}

// Exchange sends requests and hands each answer, but for refusals, to a function that must not use c.
// It returns the first refusal.
func (c *Conn) Exchange(requests []byte, each func(Message)) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if err := c.Send(requests); err != nil {
		return err
	}
	var refusal error
	err := c.Receive(math.MaxInt, func(m Message) {
		if err := m.Err(); err == nil {
			each(m)
		} else if refusal == nil {
			refusal = err
		}
	})
	return cmp.Or(refusal, err)
}

// Send writes requests as one datagram.
func (c *Conn) Send(requests []byte) error {
	if len(requests) > datagramSize {
		if err := unix.SetsockoptInt(c.fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, len(requests)); err != nil {
			return fmt.Errorf("make room for %d bytes: %w", len(requests), err)
		}
	}
	_, err := unix.Write(c.fd, requests)
	return err
}

// Receive hands over all that is queued; a message is valid during the call only. Reading a dump makes
// the kernel queue its next part. The error is ENOBUFS if messages were lost, or limit reads did not empty the queue.
func (c *Conn) Receive(limit int, each func(Message)) error {
	var lost error
	for range limit {
		size, err := unix.Read(c.fd, c.datagram)
		switch {
		case err == nil:
			lost = cmp.Or(lost, Parse(c.datagram[:align(size)], each))
		case errors.Is(err, unix.ENOBUFS):
			lost = err
		case errors.Is(err, unix.EAGAIN):
			return lost
		default:
			return err
		}
	}
	return unix.ENOBUFS
}

// Unsupported reports whether an error says that the kernel lacks the protocol, or the part of netfilter that was asked.
func Unsupported(err error) bool {
	return errors.Is(err, unix.EPROTONOSUPPORT) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EOPNOTSUPP)
}
