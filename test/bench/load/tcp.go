package load

import (
	"errors"
	"fmt"
	"net/netip"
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
	err = OnCore(client, Cores()[0], func() error {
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
	err = OnCore(client, cores[0], func() error {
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

// A Tally is the outcome of Connections.
type Tally struct {
	Answered int
	Failed   []error
	Elapsed  time.Duration
}

// Connections makes as many as it can, each with one request and its reply.
// Every core runs a client and a server, so work that the path does in the
// background lowers the rate too.
func Connections(client, pod Host, targets []netip.AddrPort, period time.Duration) (Tally, error) {
	server, err := Serve(pod, Cores()...)
	if err != nil {
		return Tally{}, err
	}
	connectors := make([]connector, len(Cores()))
	var clients errgroup.Group
	start := time.Now()
	for i, core := range Cores() {
		connectors[i] = connector{targets: targets, open: sockets{}}
		clients.Go(func() error {
			return OnCore(client, core, func() error { return connectors[i].run(start.Add(period)) })
		})
	}
	err = clients.Wait()
	total := Tally{Elapsed: time.Since(start)}
	for _, c := range connectors {
		total.Answered, total.Failed = total.Answered+c.answered, append(total.Failed, c.failed...)
	}
	return total, errors.Join(err, server.Close())
}

// A connector is one core's client.
type connector struct {
	*poller
	targets  []netip.AddrPort
	open     sockets
	begun    int
	answered int
	failed   []error
}

func (c *connector) run(end time.Time) (err error) {
	if c.poller, err = newPoller(); err != nil {
		return err
	}
	defer unix.Close(c.fd)
	defer c.open.closeAll()
	for c.answered == 0 || time.Now().Before(end) {
		if time.Since(end) > patience {
			return fmt.Errorf("no connection was answered, and %d failed", len(c.failed))
		}
		for range inFlight - len(c.open) {
			if err := c.begin(); err != nil {
				return err
			}
		}
		events, err := c.wait()
		if err != nil {
			return err
		}
		for _, event := range events {
			c.advance(event)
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
	c.request(unix.EPOLL_CTL_ADD, fd)
	return nil
}

// request sends at once if it can: over veth a handshake mostly ends within the connect call.
func (c *connector) request(operation, fd int) {
	m := message{askEcho}
	err := write(fd, m[:])
	if err == nil {
		err = c.watch(operation, fd, unix.EPOLLIN)
	} else if errors.Is(err, unix.EAGAIN) {
		err = c.watch(operation, fd, unix.EPOLLOUT)
	}
	if err != nil {
		c.finish(fd, fmt.Errorf("sending a request: %w", err))
	}
}

func (c *connector) advance(event unix.EpollEvent) {
	if fd := int(event.Fd); event.Events&unix.EPOLLOUT != 0 {
		c.request(unix.EPOLL_CTL_MOD, fd)
	} else {
		c.finish(fd, receive(fd, new(message)))
	}
}

func (c *connector) finish(fd int, err error) {
	c.open.close(fd)
	if err != nil {
		c.failed = append(c.failed, err)
	} else {
		c.answered++
	}
}
