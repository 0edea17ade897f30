package load

import (
	"errors"
	"fmt"
	"net/netip"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	udpFlows  = 16
	batchSize = 32
)

// A flow is a client's socket, and the pod's socket that it leads to.
type flow struct{ sender, receiver int }

// Datagrams returns how many 64-byte datagrams a second reach the pod's
// endpoints. Each flow is answered once first, so that conntrack sees it as
// established. One thread sends and receives: a veth delivers within the
// sender's system call, so this is what one core can carry.
func Datagrams(client, pod Host, to netip.AddrPort, endpoints []netip.Addr, period time.Duration) (rate float64, err error) {
	open := sockets{}
	defer open.closeAll()
	var receivers []unix.PollFd
	err = pod.Do(func() error {
		for _, endpoint := range endpoints {
			fd, err := udpSocket(open, unix.Bind, netip.AddrPortFrom(endpoint, Port))
			if err != nil {
				return err
			}
			receivers = append(receivers, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	err = OnCore(client, Cores()[0], func() (err error) {
		flows := make([]flow, udpFlows)
		for i := range flows {
			if flows[i], err = openFlow(open, to, receivers); err != nil {
				return fmt.Errorf("opening a UDP flow to %s: %w", to, err)
			}
		}
		rate, err = flood(flows, period)
		return err
	})
	return rate, err
}

func udpSocket(open sockets, attach func(int, unix.Sockaddr) error, address netip.AddrPort) (int, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	open.add(fd)
	return fd, errors.Join(setTimeouts(fd, patience, patience), attach(fd, sockaddr(address)))
}

func openFlow(open sockets, to netip.AddrPort, receivers []unix.PollFd) (flow, error) {
	sender, err := udpSocket(open, unix.Connect, to)
	if err != nil {
		return flow{}, err
	}
	var m message
	if err := write(sender, m[:]); err != nil {
		return flow{}, err
	}
	if _, err := uninterrupted(func() (int, error) { return unix.Poll(receivers, int(patience.Milliseconds())) }); err != nil {
		return flow{}, err
	}
	for _, polled := range receivers {
		if polled.Revents&unix.POLLIN == 0 {
			continue
		}
		receiver := int(polled.Fd)
		_, from, err := unix.Recvfrom(receiver, m[:], 0)
		if err != nil {
			return flow{}, err
		}
		if err := unix.Sendto(receiver, m[:], 0, from); err != nil {
			return flow{}, err
		}
		return flow{sender, receiver}, receive(sender, &m)
	}
	return flow{}, errors.New("no endpoint received it")
}

func flood(flows []flow, period time.Duration) (float64, error) {
	b, received, start := newBatch(), 0, time.Now()
	for i := 0; i == 0 || time.Since(start) < period; i++ {
		f := flows[i%len(flows)]
		if _, err := b.transfer(unix.SYS_SENDMMSG, f.sender); err != nil {
			return 0, fmt.Errorf("sending datagrams: %w", err)
		}
		n, err := b.transfer(unix.SYS_RECVMMSG, f.receiver)
		if err != nil {
			return 0, fmt.Errorf("receiving datagrams: %w", err)
		}
		received += n
	}
	return float64(received) / time.Since(start).Seconds(), nil
}

// A batch is an array of the kernel's struct mmsghdr. All share one buffer.
type batch [batchSize]struct {
	header unix.Msghdr
	_      uint32
}

func newBatch() *batch {
	var m message
	vector := &unix.Iovec{Base: &m[0]}
	vector.SetLen(len(m))
	b := &batch{}
	for i := range b {
		b[i].header.Iov = vector
		b[i].header.SetIovlen(1)
	}
	return b
}

// transfer sends or receives without waiting, and returns the number of datagrams.
func (b *batch) transfer(call uintptr, fd int) (int, error) {
	n, _, errno := unix.Syscall6(call, uintptr(fd), uintptr(unsafe.Pointer(b)), batchSize, unix.MSG_DONTWAIT, 0, 0)
	switch errno {
	case 0:
		return int(n), nil
	case unix.EAGAIN, unix.EINTR:
		return 0, nil
	}
	return 0, errno
}
