package load

import (
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// A Sighting is one connection as the server saw it.
type Sighting struct {
	Endpoint, Client netip.Addr
	// Handshake is how long the client's connect call took.
	Handshake time.Duration
}

// Probe makes one connection and one request. The timeout is for the handshake.
func Probe(client Host, to netip.AddrPort, timeout time.Duration) (seen Sighting, err error) {
	err = client.Do(func() error {
		seen, err = probe(to, timeout)
		return err
	})
	return seen, err
}

func probe(to netip.AddrPort, timeout time.Duration) (Sighting, error) {
	fd, took, err := dial(to, timeout)
	if err != nil {
		return Sighting{}, err
	}
	defer unix.Close(fd)
	m := message{askAddresses}
	err = exchange(fd, &m)
	return Sighting{netip.AddrFrom4([4]byte(m[:4])), netip.AddrFrom4([4]byte(m[4:8])), took}, err
}

// Handshakes connects count times, to each target in turn, and returns how long each connect call took.
func Handshakes(client Host, targets []netip.AddrPort, count int) (took []time.Duration, err error) {
	err = onCore(client, Cores()[0], func() error {
		for i := range count {
			seen, err := probe(targets[i%len(targets)], patience)
			if err != nil {
				return err
			}
			took = append(took, seen.Handshake)
		}
		return nil
	})
	return took, err
}

// overOneConnection calls f on the first core, with a server on the last.
func overOneConnection(client, pod Host, to netip.AddrPort, f func(fd int) error) error {
	cores := Cores()
	server, err := Serve(pod, cores[len(cores)-1])
	if err != nil {
		return err
	}
	err = onCore(client, cores[0], func() error {
		fd, _, err := dial(to, patience)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		return f(fd)
	})
	return errors.Join(err, server.Close())
}

// RoundTrips sends one request after another on one connection, and returns how long each took.
func RoundTrips(client, pod Host, to netip.AddrPort, period time.Duration) (took []time.Duration, err error) {
	err = overOneConnection(client, pod, to, func(fd int) error {
		m := message{askEcho}
		for end := time.Now().Add(period); len(took) == 0 || time.Now().Before(end); {
			start := time.Now()
			if err := exchange(fd, &m); err != nil {
				return err
			}
			took = append(took, time.Since(start))
		}
		return nil
	})
	return took, err
}

// Download returns the bits a second of one stream from the pod to the client.
func Download(client, pod Host, to netip.AddrPort, period time.Duration) (rate float64, err error) {
	err = overOneConnection(client, pod, to, func(fd int) error {
		request := message{askStream}
		if err := write(fd, request[:]); err != nil {
			return err
		}
		if _, err := drainFor(fd, period/5); err != nil { // The windows open meanwhile.
			return err
		}
		rate, err = drainFor(fd, period)
		return err
	})
	return rate, err
}

func drainFor(fd int, period time.Duration) (bitsPerSecond float64, err error) {
	buffer, total, start := make([]byte, streamChunk), 0, time.Now()
	for total == 0 || time.Since(start) < period {
		n, err := read(fd, buffer)
		if err != nil {
			return 0, fmt.Errorf("reading the stream: %w", err)
		}
		if n == 0 {
			return 0, errors.New("the stream ended early")
		}
		total += n
	}
	return 8 * float64(total) / time.Since(start).Seconds(), nil
}

// inFlight is the number of connections that each core's client keeps open.
const inFlight = 16

// Connections returns the connections a second, each with one request and its
// reply. Every core runs a client and a server, so work that the path does in
// the background lowers the rate too. One failed connection is an error.
func Connections(client, pod Host, targets []netip.AddrPort, period time.Duration) (float64, error) {
	server, err := Serve(pod, Cores()...)
	if err != nil {
		return 0, err
	}
	var total atomic.Int64
	var clients errgroup.Group
	start := time.Now()
	for _, core := range Cores() {
		clients.Go(func() error {
			c := connector{targets: targets, open: sockets{}}
			err := onCore(client, core, func() error { return c.run(start.Add(period)) })
			total.Add(c.finished)
			return err
		})
	}
	err = clients.Wait()
	rate := float64(total.Load()) / time.Since(start).Seconds()
	return rate, errors.Join(err, server.Close())
}

// A connector is one core's client.
type connector struct {
	*poller
	targets  []netip.AddrPort
	open     sockets
	begun    int
	finished int64
}

func (c *connector) run(end time.Time) (err error) {
	if c.poller, err = newPoller(); err != nil {
		return err
	}
	defer unix.Close(c.fd)
	defer c.open.closeAll()
	for c.finished == 0 || time.Now().Before(end) {
		if time.Since(end) > patience {
			return errors.New("no connection was answered")
		}
		for len(c.open) < inFlight {
			if err := c.begin(); err != nil {
				return err
			}
		}
		events, err := c.wait()
		for _, event := range events {
			err = errors.Join(err, c.advance(event))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *connector) begin() error {
	fd, err := tcpSocket(unix.SOCK_NONBLOCK)
	if err != nil {
		return err
	}
	c.open.add(fd)
	c.begun++
	to := c.targets[c.begun%len(c.targets)]
	if err := unix.Connect(fd, sockaddr(to)); err != nil && !errors.Is(err, unix.EINPROGRESS) {
		return fmt.Errorf("connecting to %s: %w", to, err)
	}
	return c.request(unix.EPOLL_CTL_ADD, fd)
}

// request sends at once if it can: over veth a handshake mostly ends within the connect call.
func (c *connector) request(operation, fd int) error {
	m := message{askEcho}
	err := write(fd, m[:])
	if errors.Is(err, unix.EAGAIN) {
		return c.watch(operation, fd, unix.EPOLLOUT)
	} else if err != nil {
		return fmt.Errorf("sending a request: %w", err)
	}
	return c.watch(operation, fd, unix.EPOLLIN)
}

func (c *connector) advance(event unix.EpollEvent) error {
	fd := int(event.Fd)
	if event.Events&unix.EPOLLOUT != 0 {
		return c.request(unix.EPOLL_CTL_MOD, fd)
	}
	defer c.open.close(fd)
	c.finished++
	return receive(fd, new(message))
}
