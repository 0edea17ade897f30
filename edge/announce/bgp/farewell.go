package bgp

import (
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// allowLostSource lets a connection send its last message although the node no
// longer has its address. The router would otherwise keep that next hop for the
// hold time. IPv6 needs nothing, since it does not check a connection's source.
func allowLostSource(conn net.Conn) {
	control(conn, func(fd int) { _ = unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_TRANSPARENT, 1) })
}

// resetIfStuck makes Close send a reset if TCP holds back what was written, as it does
// once an earlier message has gone unacknowledged. A reset needs no room in the window.
func resetIfStuck(conn net.Conn) {
	control(conn, func(fd int) {
		if unsent, err := unix.IoctlGetInt(fd, unix.SIOCOUTQNSD); err == nil && unsent > 0 {
			_ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
		}
	})
}

func control(conn net.Conn, use func(fd int)) {
	if socket, ok := conn.(syscall.Conn); ok {
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { use(int(fd)) })
		}
	}
}
