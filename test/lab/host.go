package lab

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/vishvananda/netns"
)

// A Host is a network namespace.
type Host struct {
	Name string
	// Addrs are the addresses of eth0, and Gateway those of its default route.
	Addrs
	Gateway Addrs
	// Uplinks lists eth0 and any further link to a router.
	Uplinks []Uplink
	// Agent is set on nodes and on Outside.
	Agent *Process

	lab *Lab

	mu      sync.Mutex
	closers []io.Closer
	cut     bool
	lastPod int
}

// An Uplink joins a host to a router.
type Uplink struct {
	Interface string
	Addrs
	Gateway Addrs
	Router  string
}

func (h *Host) String() string { return h.Name }

func (h *Host) isNode() bool { return nodeNumber(h.Name) != 0 }
func (h *Host) isEdge() bool { return h.isNode() && nodeNumber(h.Name) <= maxEdges }

// Namespace returns the name that `ip netns` knows the host by.
func (h *Host) Namespace() string { return NamespaceOf(h.lab.Options.Name, h.Name) }

func (l *Lab) addHost(t T, name string) *Host {
	t.Helper()
	h := &Host{Name: name, lab: l}
	add := exec.Command("ip", "netns", "add", h.Namespace())
	add.ExtraFiles = []*os.File{l.lifeline} // or, if the owner dies now, it could finish after the reaper
	_, err := output(add)
	must(t, err)
	l.mu.Lock()
	l.hosts = append(l.hosts, h)
	l.mu.Unlock()
	h.Sysctl(t,
		"net.ipv6.conf.all.accept_dad=0", "net.ipv6.conf.default.accept_dad=0",
		// A new namespace inherits these from the machine.
		"net.ipv4.conf.all.rp_filter=0", "net.ipv4.conf.default.rp_filter=0", "net.ipv4.ip_forward=0",
		// A test must be able to tell a refusal from a drop, however many it provokes.
		"net.ipv4.icmp_ratemask=0", "net.ipv6.icmp.ratelimit=0",
		// A veth carries the sender's flow hash along, which a wire does not. It must not change in mid-flow.
		"net.core.txrehash=0")
	h.IP(t, "link set lo up")
	return h
}

// remove deletes a host that runs no process.
func (h *Host) remove(t T) {
	t.Helper()
	h.close()
	l := h.lab
	l.mu.Lock()
	l.hosts = slices.DeleteFunc(l.hosts, func(other *Host) bool { return other == h })
	l.links = slices.DeleteFunc(l.links, func(k link) bool { return k[0].host == h || k[1].host == h })
	l.mu.Unlock()
	must(t, removeMount(namespaceDir+h.Namespace()))
}

// own closes a socket along with the host, whose namespace it would keep alive.
func (h *Host) own(closer io.Closer) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closers = append(h.closers, closer)
}

func (h *Host) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, closer := range h.closers {
		_ = closer.Close()
	}
	h.closers = nil
}

// Do calls f on a thread inside the host. Sockets that f opens stay there;
// goroutines that it starts are outside.
func (h *Host) Do(f func() error) error {
	leave, err := h.enter()
	if err != nil {
		return err
	}
	defer leave()
	return f()
}

// home is the namespace that this process started in.
var home, homeErr = netns.Get()

// enter moves the calling goroutine into the host. leave may be called twice.
func (h *Host) enter() (leave func(), err error) {
	target, err := netns.GetFromName(h.Namespace())
	if err = cmp.Or(err, homeErr); err != nil {
		return nil, fmt.Errorf("entering %s: %w", h.Name, err)
	}
	defer target.Close()
	runtime.LockOSThread()
	if err := netns.Set(target); err != nil {
		runtime.UnlockOSThread()
		return nil, fmt.Errorf("entering %s: %w", h.Name, err)
	}
	return sync.OnceFunc(func() {
		if err := netns.Set(home); err != nil {
			panic(fmt.Sprintf("a thread is stuck in %s: %v", h.Name, err))
		}
		runtime.UnlockOSThread()
	}), nil
}

// Command prepares a program to run on the host.
func (h *Host) Command(argv ...string) *exec.Cmd {
	cmd := exec.Command("ip", append([]string{"netns", "exec", h.Namespace()}, argv...)...)
	cmd.Env = Environment(h.lab.Options.Name)
	return cmd
}

// Environment returns the variables for a program in the named lab: kubectl
// finds the lab's cluster, and nothing tries a proxy that it cannot reach.
func Environment(name string) []string {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		key, _, _ := strings.Cut(strings.ToUpper(entry), "=")
		return strings.HasSuffix(key, "_PROXY") || key == "KUBECONFIG" || key == "KUBECACHEDIR"
	})
	return append(env, "KUBECONFIG="+Dir(name)+"/"+adminKubeconfig, "KUBECACHEDIR="+Dir(name)+"/cache")
}

// Try runs a program and returns its standard output. The error holds its standard error.
func (h *Host) Try(argv ...string) (string, error) { return output(h.Command(argv...)) }

// Run runs a program that must succeed, and returns its standard output.
func (h *Host) Run(t T, argv ...string) string {
	t.Helper()
	return h.Feed(t, "", argv...)
}

// Feed is Run with a standard input.
func (h *Host) Feed(t T, input string, argv ...string) string {
	t.Helper()
	cmd := h.Command(argv...)
	cmd.Stdin = strings.NewReader(input)
	out, err := output(cmd)
	if err != nil {
		t.Fatalf("%v%s", err, input)
	}
	return out
}

// IP runs lines such as "route add 10.1.0.0/16 dev eth0" through ip(8).
func (h *Host) IP(t T, lines ...string) {
	t.Helper()
	h.Feed(t, strings.Join(lines, "\n")+"\n", "ip", "-batch", "-")
}

// NFT loads a script with nft(8).
func (h *Host) NFT(t T, script string) {
	t.Helper()
	h.Feed(t, script+"\n", "nft", "-f", "-")
}

// Sysctl applies settings such as "net.ipv4.ip_forward=1" to the host alone.
func (h *Host) Sysctl(t T, settings ...string) {
	t.Helper()
	must(t, h.Do(func() error {
		for _, setting := range settings {
			key, value, _ := strings.Cut(setting, "=")
			if !strings.HasPrefix(key, "net.") {
				return fmt.Errorf("%s is a setting of the whole machine", key)
			}
			if err := os.WriteFile("/proc/sys/"+strings.ReplaceAll(key, ".", "/"), []byte(value), 0); err != nil {
				return err
			}
		}
		return nil
	}))
}

// ConntrackCount returns the size of the host's conntrack table.
func (h *Host) ConntrackCount(t T) int {
	t.Helper()
	count, err := strconv.Atoi(strings.TrimSpace(h.Run(t, "conntrack", "-C")))
	must(t, err)
	return count
}

// Conntrack returns the host's entries whose original destination is addr, one a line.
func (h *Host) Conntrack(t T, addr netip.Addr) []string {
	t.Helper()
	return slices.Collect(strings.Lines(h.Run(t, "conntrack", "-L", "-d", addr.String())))
}

// DialContext connects from the host. The address must be numeric.
func (h *Host) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return h.dial(ctx, &net.Dialer{}, network, address)
}

func (h *Host) dial(ctx context.Context, dialer *net.Dialer, network, address string) (net.Conn, error) {
	// Resolving a name would involve other goroutines, which are outside the lab.
	if _, err := netip.ParseAddrPort(address); err != nil {
		return nil, err
	}
	leave, err := h.enter()
	if err != nil {
		return nil, err
	}
	defer leave()
	// Once the socket exists, the wait for the connection need not hold a thread.
	inside := true
	dialer.ControlContext = func(_ context.Context, network, address string, socket syscall.RawConn) error {
		if !inside { // Go tries a new socket after this error, which would be outside the lab.
			return syscall.EADDRNOTAVAIL
		}
		inside = false
		leave()
		if dialer.Control != nil {
			return dialer.Control(network, address, socket)
		}
		return nil
	}
	return dialer.DialContext(ctx, network, address)
}

// Dial opens a "tcp" or "udp" socket that lasts until the test ends.
func (h *Host) Dial(t T, network string, to netip.AddrPort) net.Conn {
	t.Helper()
	conn, err := h.dial(context.Background(), &net.Dialer{Timeout: requestTimeout}, network, to.String())
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// HTTP returns a client that makes a new connection from the host for each request.
func (h *Host) HTTP() *http.Client {
	return &http.Client{Timeout: Patience, Transport: &http.Transport{DialContext: h.DialContext, DisableKeepAlives: true}}
}

// Fetch gets a URL from the host, and returns the status code and the body.
func (h *Host) Fetch(url string) (status int, body string, err error) {
	response, err := h.HTTP().Get(url)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	return response.StatusCode, string(content), err
}
