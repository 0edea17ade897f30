package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/edgelb/edgelb/test/lab"
)

func movesUDPFlows(t *testing.T, l *lab.Lab) {
	service, addrs := exposePods(t, l, "dns", lab.Placement{"worker1": 1})
	first := service.Pods()[0]
	var sockets []net.Conn
	for _, addr := range slices.Repeat(addrs.All(), 8) {
		sockets = append(sockets, l.Client.Dial(t, "udp", lab.At(addr, 80)))
	}
	allReach := func(pod *lab.Pod) {
		t.Helper()
		lab.Within(t, 20*time.Second, "every socket reaches "+pod.Name, func() error {
			for _, socket := range sockets {
				if reply := lab.Exchange(socket, quietFor); reply.Pod != pod.Name {
					return fmt.Errorf("%s got %+v", socket.LocalAddr(), reply)
				}
			}
			return nil
		})
	}
	allReach(first)

	// With a route that stays, the sockets' datagrams reach the edges while there is no pod.
	routeStatically(t, l, addrs)
	first.SetState(t, lab.Unlisted) // It would still answer, were a flow to stay with it.
	lab.Within(t, 20*time.Second, "no socket is answered", func() error {
		for _, socket := range sockets {
			if reply := lab.Exchange(socket, quietFor); reply.Err == nil {
				return fmt.Errorf("%s got %+v", socket.LocalAddr(), reply)
			}
		}
		return nil
	})
	second := service.Add(t, "worker2")
	allReach(second)

	// Were these flows forgotten when another pod goes, most would land on the new pods.
	leaving, others := service.Add(t, "worker1"), []*lab.Pod{second, service.Add(t, "worker1"), service.Add(t, "worker2")}
	awaitOnly(t, l, addrs, append(others, leaving)...)
	service.Remove(t, leaving)
	awaitOnly(t, l, addrs, others...)
	allReach(second)
}

// routeStatically sends the addresses to the edges whatever they announce, until the test ends.
func routeStatically(t *testing.T, l *lab.Lab, addrs lab.Addrs) {
	t.Helper()
	for _, addr := range addrs.All() {
		route := addr.String() + " metric 1"
		for _, edge := range l.Edges() {
			route += " nexthop via " + edge.Like(addr).String()
		}
		l.Router.IP(t, "route add "+route)
		t.Cleanup(func() { l.Router.IP(t, "route delete "+route) })
	}
}

func survivesRollingUpdate(t *testing.T, l *lab.Lab) {
	service, addrs := exposePods(t, l, "rolling", lab.Placement{"worker1": 1, "worker2": 1})
	old := service.Pods()
	var stops []func() lab.Replies
	for _, addr := range addrs.All() {
		stops = append(stops, l.Client.KeepSending(t, lab.Requests{To: lab.At(addr, 80), Count: 4}))
	}

	old[0].SetState(t, lab.Terminating)
	awaitOnly(t, l, addrs, old[1])
	old[1].SetState(t, lab.Terminating)
	awaitOnly(t, l, addrs, old...) // Only now that none is ready do both serve again.
	fresh := []*lab.Pod{service.Add(t, "worker1"), service.Add(t, "worker2")}
	awaitOnly(t, l, addrs, fresh...)
	service.Remove(t, old...)
	awaitOnly(t, l, addrs, fresh...)

	for _, stop := range stops {
		stop().AllAnswered(t)
	}
}

func waitsForTheWholeView(t *testing.T, l *lab.Lab) {
	service, addrs := exposePods(t, l, "patient", twoAndOne)
	routeStatically(t, l, addrs)
	stops := []func() lab.Replies{l.Client.KeepSending(t, lab.Requests{To: addrs.Port(80), Count: 2})}
	held := l.Client.Hold(t, addrs.Port(80), 60, lab.Talk, lab.Push, lab.Datagrams)
	restarted := []*lab.Host{l.Host("edge1"), l.Host("worker1")}
	release := make(chan struct{})

	for _, node := range restarted {
		kubeconfig, asked := withheldEndpointSlices(t, l, node, release)
		args := node.Agent.Args
		node.Agent.Args = append(slices.Clone(args), "--kubeconfig="+kubeconfig)
		node.Agent.Restart(t)
		node.Agent.Args = args
		t.Cleanup(func() { node.Agent.Restart(t) })
		lab.Eventually(t, node.Name+" asks for EndpointSlices", func() error {
			if !asked.Load() {
				return errors.New("it has not")
			}
			return nil
		})
		stops = append(stops, node.KeepSending(t, lab.Requests{To: service.ClusterIP().Port(80)}))
	}
	lab.Consistently(t, 2*time.Second, "the agents wait", func() error {
		for _, node := range restarted {
			if status, _, _ := node.Fetch(lab.AgentURL + "/readyz"); status == http.StatusOK {
				return fmt.Errorf("%s is ready", node)
			}
		}
		return nil
	})
	close(release)
	for _, node := range restarted {
		node.AwaitAgent(t)
	}

	held.NoneBroken(t)
	for _, stop := range stops {
		stop().AllAnswered(t)
	}
}

// withheldEndpointSlices puts a proxy to the API server on a node, which holds
// requests for EndpointSlices until release is closed, and returns a kubeconfig for it.
func withheldEndpointSlices(t *testing.T, l *lab.Lab, node *lab.Host, release <-chan struct{}) (string, *atomic.Bool) {
	t.Helper()
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: l.APIAddress().String()})
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	var listener net.Listener
	var err error
	if proxy.Transport, err = rest.TransportFor(l.Config); err == nil {
		err = node.Do(func() (err error) {
			listener, err = net.Listen("tcp", "127.0.0.1:0")
			return err
		})
	}
	if err != nil {
		t.Fatal(err)
	}
	asked := &atomic.Bool{}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/endpointslices") {
			asked.Store(true)
			select {
			case <-release:
			case <-r.Context().Done():
			}
		}
		proxy.ServeHTTP(w, r)
	})}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return l.WriteFile(t, node.Name+"-slow.kubeconfig", fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: slow,
		clusters: [{name: slow, cluster: {server: "http://%s"}}], contexts: [{name: slow, context: {cluster: slow}}]}`, listener.Addr())), asked
}
