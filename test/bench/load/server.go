package load

import (
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// Port is where servers listen.
const Port = 9000

const streamChunk = 256 << 10

// A Server answers TCP on every address of a host, with one thread a core.
type Server struct {
	stopped atomic.Bool
	loops   errgroup.Group
}

// Serve returns once the server listens.
func Serve(host Host, cores ...int) (*Server, error) {
	s := &Server{}
	for _, core := range cores {
		var listener int
		if err := host.Do(func() (err error) { listener, err = listen(); return err }); err != nil {
			return nil, errors.Join(fmt.Errorf("listening on port %d: %w", Port, err), s.Close())
		}
		s.loops.Go(func() error { return OnCore(host, core, func() error { return s.loop(listener) }) })
	}
	return s, nil
}

// Close stops the server, and returns the error that stopped it earlier, if any.
func (s *Server) Close() error {
	s.stopped.Store(true)
	return s.loops.Wait()
}

func listen() (int, error) {
	fd, err := tcpSocket(unix.SOCK_NONBLOCK)
	if err != nil {
		return 0, err
	}
	if err := errors.Join(
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1),
		unix.Bind(fd, sockaddr(netip.AddrPortFrom(netip.IPv4Unspecified(), Port))),
		unix.Listen(fd, unix.SOMAXCONN),
	); err != nil {
		return 0, errors.Join(err, unix.Close(fd))
	}
	return fd, nil
}

func (s *Server) loop(listener int) error {
	open := sockets{listener: {}}
	defer open.closeAll()
	p, err := newPoller()
	if err != nil {
		return err
	}
	open.add(p.fd)
	if err := p.watch(unix.EPOLL_CTL_ADD, listener, unix.EPOLLIN); err != nil {
		return err
	}
	for !s.stopped.Load() {
		events, err := p.wait()
		if err != nil {
			return err
		}
		for _, event := range events {
			if fd := int(event.Fd); fd == listener {
				err = acceptAll(listener, p, open)
			} else if s.answer(fd) != nil { // Every connection ends with the client's reset.
				open.close(fd)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func acceptAll(listener int, p *poller, open sockets) error {
	for {
		fd, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC)
		if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.ECONNABORTED) {
			return nil
		} else if err != nil {
			return fmt.Errorf("accepting a connection: %w", err)
		}
		open.add(fd)
		if err := p.watch(unix.EPOLL_CTL_ADD, fd, unix.EPOLLIN); err != nil {
			return err
		}
	}
}

func (s *Server) answer(fd int) error {
	var m message
	if err := receive(fd, &m); err != nil {
		return err
	}
	switch m[0] {
	case askStream:
		return s.stream(fd)
	case askAddresses:
		for i, get := range []func(int) (unix.Sockaddr, error){unix.Getsockname, unix.Getpeername} {
			address, err := get(fd)
			if err != nil {
				return err
			}
			copy(m[4*i:], address.(*unix.SockaddrInet4).Addr[:])
		}
	}
	return write(fd, m[:])
}

// stream keeps its thread until the client goes.
func (s *Server) stream(fd int) error {
	err := setTimeouts(fd, patience, patience)
	for chunk := make([]byte, streamChunk); err == nil && !s.stopped.Load(); {
		err = write(fd, chunk)
	}
	return err
}
