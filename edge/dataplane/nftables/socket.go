package nftables

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// socket talks to nftables. It stays open, because closing one after a write
// waits for an RCU grace period. The kernel answers within the call that asks,
// so nothing here blocks. It is safe for concurrent use.
type socket struct {
	mutex  sync.Mutex
	fd     int
	port   uint32
	buffer []byte
}

const receiveSize = 64 << 10

func openSocket() (*socket, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_NETFILTER)
	if err != nil {
		return nil, fmt.Errorf("open a netfilter socket: %w", err)
	}
	s := &socket{fd: fd, buffer: make([]byte, receiveSize)}
	if err := errors.Join(
		unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}),
		unix.SetsockoptInt(fd, unix.SOL_NETLINK, unix.NETLINK_CAP_ACK, 1),
	); err != nil {
		return nil, errors.Join(fmt.Errorf("set up a netfilter socket: %w", err), s.close())
	}
	address, err := unix.Getsockname(fd)
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	if own, ok := address.(*unix.SockaddrNetlink); ok {
		s.port = own.Pid
	}
	return s, nil
}

func (s *socket) close() error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	fd := s.fd
	s.fd = -1
	return unix.Close(fd)
}

func (s *socket) commit(b *batch) error {
	if b.empty() {
		return nil
	}
	b.end()
	return s.exchange(b.buffer, func(syscall.NetlinkMessage) {})
}

// exchange sends a request and hands over each answer. It returns the first error among them.
func (s *socket) exchange(request []byte, each func(syscall.NetlinkMessage)) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if len(request) > receiveSize {
		if err := unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, len(request)); err != nil {
			return fmt.Errorf("make room for %d bytes: %w", len(request), err)
		}
	}
	if err := unix.Sendto(s.fd, request, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return err
	}
	return s.drain(each)
}

// drain reads all that is queued. Reading a dump makes the kernel queue its next part.
func (s *socket) drain(each func(syscall.NetlinkMessage)) error {
	var first error
	note := func(err error) {
		if first == nil {
			first = err
		}
	}
	for {
		size, err := unix.Read(s.fd, s.buffer)
		switch {
		case errors.Is(err, unix.EAGAIN):
			return first
		case errors.Is(err, unix.ENOBUFS):
			note(err)
			continue
		case err != nil:
			return err
		}
		messages, err := syscall.ParseNetlinkMessage(s.buffer[:size])
		note(err)
		for _, message := range messages {
			if kind := message.Header.Type; kind != unix.NLMSG_ERROR && kind != unix.NLMSG_DONE {
				each(message)
			} else if code := int32(binary.NativeEndian.Uint32(message.Data)); code != 0 {
				note(unix.Errno(-code))
			}
		}
	}
}
