package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"runtime"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/test/lab"
)

const (
	// batchSize is the most that one sendmmsg takes.
	batchSize = 1024
	frameRoom = 192
)

// An Injector sends frames out of a device, past its queue and its bridge.
type Injector struct {
	host           *lab.Host
	device, socket int

	// Frames are copied here before the clock starts, so that their number does not change what sending costs.
	frames   [batchSize][frameRoom]byte
	vectors  [batchSize]unix.Iovec
	messages [batchSize]struct { // struct mmsghdr
		header unix.Msghdr
		_      uint32
	}
}

// NewInjector opens a packet socket on the device.
func NewInjector(host *lab.Host, device string) (*Injector, error) {
	in := &Injector{host: host}
	for i := range batchSize {
		in.vectors[i].Base, in.messages[i].header.Iov = &in.frames[i][0], &in.vectors[i]
		in.messages[i].header.SetIovlen(1)
	}
	return in, host.Do(func() error {
		found, err := net.InterfaceByName(device)
		if err != nil {
			return err
		}
		in.device = found.Index
		in.socket, err = in.open(0, unix.SOL_PACKET, unix.PACKET_QDISC_BYPASS, 1)
		return err
	})
}

// open returns a packet socket that has one option set, and receives one protocol, or none for 0.
func (in *Injector) open(protocol uint16, level, option, value int) (int, error) {
	socket, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	at := &unix.SockaddrLinklayer{Ifindex: in.device, Protocol: binary.NativeEndian.Uint16(be.AppendUint16(nil, protocol))}
	if err := errors.Join(unix.SetsockoptInt(socket, level, option, value), unix.Bind(socket, at)); err != nil {
		return 0, errors.Join(err, unix.Close(socket))
	}
	return socket, nil
}

// Close closes the socket.
func (in *Injector) Close() error { return unix.Close(in.socket) }

// Send returns the CPU time that the frames took, in this host and in those that they reached.
func (in *Injector) Send(frames [][]byte) (used time.Duration, err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for batch := range slices.Chunk(frames, batchSize) {
		for i, frame := range batch {
			in.vectors[i].SetLen(copy(in.frames[i][:], frame))
		}
		start := threadTime()
		for sent := 0; sent < len(batch); {
			n, _, errno := unix.Syscall6(unix.SYS_SENDMMSG, uintptr(in.socket), uintptr(unsafe.Pointer(&in.messages[sent])), uintptr(len(batch)-sent), 0, 0, 0)
			if errno == 0 {
				sent += int(n)
			} else if errno != unix.EINTR {
				return 0, fmt.Errorf("injecting frames: %w", errno)
			}
		}
		used += threadTime() - start
	}
	return used, nil
}

func threadTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now) // Every Linux has this clock.
	return time.Duration(now.Nano())
}

// Exchange sends the frames, and returns those with the tag that came back on the device.
func (in *Injector) Exchange(frames [][]byte, tag Tag) (returned [][]byte, err error) {
	var tap int // It is open only meanwhile, since it adds to each frame's cost.
	if err := in.host.Do(func() (err error) {
		tap, err = in.open(unix.ETH_P_ALL, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 16<<20)
		return err
	}); err != nil {
		return nil, err
	}
	defer unix.Close(tap)
	buffer := make([]byte, 2*frameRoom)
	for batch := range slices.Chunk(frames, batchSize) {
		if _, err := in.Send(batch); err != nil {
			return nil, err
		}
		for {
			n, _, err := unix.Recvfrom(tap, buffer, unix.MSG_DONTWAIT)
			if errors.Is(err, unix.EAGAIN) {
				break
			} else if err != nil {
				return nil, err
			}
			if bytes.HasSuffix(buffer[:n], tag[:]) {
				returned = append(returned, slices.Clone(buffer[:n]))
			}
		}
	}
	return returned, nil
}
