// Package load generates and answers the benchmarks' traffic, over IPv4.
//
// It makes system calls itself, on threads that are bound to a core. Package
// net's scheduling would cost about as much as the path that is being measured,
// and hide the differences.
package load

import (
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A Host is a network namespace.
type Host interface {
	// Do calls f on a thread inside it.
	Do(f func() error) error
}

// A message is a request or a reply. A request's first byte says what it asks for.
type message [64]byte

const (
	askEcho byte = iota
	askAddresses
	askStream
)

// patience bounds every wait for something that should come at once.
const patience = 10 * time.Second

// Cores returns the cores that this process may use.
var Cores = sync.OnceValue(func() (cores []int) {
	var allowed unix.CPUSet
	_ = unix.SchedGetaffinity(0, &allowed) // It cannot fail for the calling thread.
	for core := 0; len(cores) < allowed.Count(); core++ {
		if allowed.IsSet(core) {
			cores = append(cores, core)
		}
	}
	return cores
})

// OnCore runs f inside the host, on a thread that is bound to the core.
func OnCore(host Host, core int, f func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the bound thread ends with the goroutine
		var set unix.CPUSet
		set.Set(core)
		if err := unix.SchedSetaffinity(0, &set); err != nil {
			result <- fmt.Errorf("binding a thread to core %d: %w", core, err)
			return
		}
		result <- host.Do(f)
	}()
	return <-result
}

func sockaddr(address netip.AddrPort) *unix.SockaddrInet4 {
	return &unix.SockaddrInet4{Addr: address.Addr().As4(), Port: int(address.Port())}
}

// tcpSocket opens a socket that closes with a reset. Sockets left in TIME_WAIT
// would use up the ports within a second.
func tcpSocket(flags int) (int, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|flags, 0)
	if err != nil {
		return 0, err
	}
	if err := unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}); err != nil {
		return 0, errors.Join(err, unix.Close(fd))
	}
	return fd, nil
}

func setTimeouts(fd int, send, receive time.Duration) error {
	return errors.Join(
		unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_SNDTIMEO, new(unix.NsecToTimeval(send.Nanoseconds()))),
		unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, new(unix.NsecToTimeval(receive.Nanoseconds()))))
}

// dial returns a blocking socket, and how long the handshake took.
func dial(to netip.AddrPort, timeout time.Duration) (fd int, took time.Duration, err error) {
	if fd, err = tcpSocket(0); err != nil {
		return 0, 0, err
	}
	if err = setTimeouts(fd, timeout, patience); err == nil {
		address, start := sockaddr(to), time.Now()
		_, err = uninterrupted(func() (int, error) { return 0, unix.Connect(fd, address) })
		took = time.Since(start)
	}
	if err != nil {
		return 0, 0, errors.Join(fmt.Errorf("connecting to %s: %w", to, err), unix.Close(fd))
	}
	return fd, took, nil
}

// uninterrupted repeats a call that one of the Go runtime's signals cut short.
func uninterrupted(call func() (int, error)) (int, error) {
	for {
		if n, err := call(); !errors.Is(err, unix.EINTR) {
			return n, err
		}
	}
}

func read(fd int, buffer []byte) (int, error) {
	return uninterrupted(func() (int, error) { return unix.Read(fd, buffer) })
}

func write(fd int, buffer []byte) error {
	_, err := uninterrupted(func() (int, error) { return unix.Write(fd, buffer) })
	return err
}

// exchange sends a request on a blocking socket, and reads the reply in its place.
func exchange(fd int, m *message) error {
	if err := write(fd, m[:]); err != nil {
		return fmt.Errorf("sending a request: %w", err)
	}
	return receive(fd, m)
}

func receive(fd int, m *message) error {
	n, err := read(fd, m[:])
	if err != nil {
		return fmt.Errorf("reading a message: %w", err)
	}
	if n != len(m) {
		return fmt.Errorf("a message has %d bytes, not %d", n, len(m))
	}
	return nil
}

// A poller is an epoll instance.
type poller struct {
	fd     int
	events [64]unix.EpollEvent
}

func newPoller() (*poller, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	return &poller{fd: fd}, err
}

func (p *poller) watch(operation, fd int, events uint32) error {
	return unix.EpollCtl(p.fd, operation, fd, &unix.EpollEvent{Fd: int32(fd), Events: events})
}

// wait returns no events if none came for a moment, so that loops can look at the clock.
func (p *poller) wait() ([]unix.EpollEvent, error) {
	const milliseconds = 20
	n, err := uninterrupted(func() (int, error) { return unix.EpollWait(p.fd, p.events[:], milliseconds) })
	return p.events[:max(n, 0)], err
}

// sockets closes what a loop leaves open.
type sockets map[int]struct{}

func (s sockets) add(fd int) { s[fd] = struct{}{} }

func (s sockets) close(fd int) {
	delete(s, fd)
	_ = unix.Close(fd)
}

func (s sockets) closeAll() {
	for fd := range s {
		s.close(fd)
	}
}
