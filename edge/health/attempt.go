package health

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/model"
)

const maxHeaderBytes = 16 << 10

// attempter makes the attempts of one check, one at a time. All come from one source port and end
// with a reset. Each then takes over the conntrack entry of the last, here and on the pod's node,
// where it would otherwise leave one of its own for two minutes.
type attempter struct {
	model.Check
	// sourcePort is zero until the kernel has chosen it.
	sourcePort int
}

func (a *attempter) try(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := (&net.Dialer{KeepAlive: -1, Control: a.prepare}).DialContext(ctx, "tcp", a.Target.String())
	if errors.Is(err, syscall.EADDRNOTAVAIL) {
		a.sourcePort = 0 // another connection to the endpoint has it
	}
	if err != nil {
		return err
	}
	defer conn.Close()
	if a.HTTPPath == "" {
		return nil
	}
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	return a.get(ctx, conn)
}

func (a *attempter) prepare(_, _ string, raw syscall.RawConn) (err error) {
	controlErr := raw.Control(func(fd uintptr) { err = a.bind(int(fd)) })
	return errors.Join(controlErr, err)
}

func (a *attempter) bind(fd int) error {
	wildcard := func(port int) unix.Sockaddr {
		if a.Target.Addr().Is4() {
			return &unix.SockaddrInet4{Port: port}
		}
		return &unix.SockaddrInet6{Port: port}
	}
	// Checks of different endpoints may share a port.
	err := errors.Join(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1), unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}))
	if err != nil {
		return err
	}
	if a.sourcePort != 0 && unix.Bind(fd, wildcard(a.sourcePort)) == nil {
		return nil
	}
	if err := unix.Bind(fd, wildcard(0)); err != nil {
		return fmt.Errorf("take a source port: %w", err)
	}
	bound, err := unix.Getsockname(fd)
	switch bound := bound.(type) {
	case *unix.SockaddrInet4:
		a.sourcePort = bound.Port
	case *unix.SockaddrInet6:
		a.sourcePort = bound.Port
	}
	return err
}

// get follows no redirect and reads no body.
func (a *attempter) get(ctx context.Context, conn net.Conn) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, a.HTTPPath, nil)
	if err != nil {
		return err
	}
	request.Host, request.Close = a.Target.String(), true
	request.Header.Set("User-Agent", "edgelb-health-check")
	if err := request.Write(conn); err != nil {
		return err
	}
	for reader := bufio.NewReader(io.LimitReader(conn, maxHeaderBytes)); ; {
		response, err := http.ReadResponse(reader, request) //nolint:bodyclose // closing the body would read it; the connection is closed instead
		switch {
		case err != nil:
			return err
		case response.StatusCode >= http.StatusBadRequest || response.StatusCode == http.StatusSwitchingProtocols:
			return fmt.Errorf("HTTP status %d", response.StatusCode)
		case response.StatusCode >= http.StatusOK:
			return nil
		}
	}
}

func isOurFault(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) ||
		errors.Is(err, syscall.EADDRNOTAVAIL) || errors.Is(err, syscall.EADDRINUSE) || errors.Is(err, syscall.ENOBUFS)
}
