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
	if socket, ok := conn.(syscall.Conn); ok {
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_TRANSPARENT, 1) })
		}
	}
}
