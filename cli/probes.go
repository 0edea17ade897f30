package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/edgelb/edgelb/controllers/agent"
	"github.com/edgelb/edgelb/edge"
	"github.com/edgelb/edgelb/edge/httpserver"
)

// agentProbes answers the agent's HTTP requests.
type agentProbes struct {
	node     *edge.Node
	queries  *agent.Queries
	retiring atomic.Bool
}

// eligible tells outside load balancers whether to send new connections to this node.
func (p *agentProbes) eligible() error {
	if p.retiring.Load() {
		return errors.New("the Node is about to be deleted")
	}
	return p.node.Healthy()
}

func (p *agentProbes) routes() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(p.node.Metrics(), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	routes := checkRoutes(map[string]func() error{"/healthz": p.eligible, "/livez": p.node.Alive, "/readyz": p.node.Ready})
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	routes.Handle(agent.QueryRoute, p.queries)
	return routes
}

// serveNodeCheck gives both paths the meaning that they have in kube-proxy. It
// waits for the port, which kube-proxy holds until the switch-over ends.
func (p *agentProbes) serveNodeCheck(ctx context.Context, log *slog.Logger, address string) {
	for first := true; ; first = false {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
		if err == nil {
			log.Info("answering node checks", "address", address)
			serveHTTP(ctx, listener, checkRoutes(map[string]func() error{"/healthz": p.eligible, "/livez": p.node.Healthy}))
			return
		}
		if first {
			log.Warn("cannot open --healthz-address; trying again", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
		}
	}
}

func checkRoutes(checks map[string]func() error) *http.ServeMux {
	routes := http.NewServeMux()
	for path, check := range checks {
		routes.HandleFunc("GET "+path, func(w http.ResponseWriter, _ *http.Request) {
			if err := check(); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
			_, _ = fmt.Fprintln(w, "ok")
		})
	}
	return routes
}

// serveHTTP returns when ctx ends.
func serveHTTP(ctx context.Context, listener net.Listener, handler http.Handler) {
	server := httpserver.New(handler, httpserver.NewLimit(httpserver.MaxConnections))
	context.AfterFunc(ctx, func() { _ = server.Close() })
	_ = server.Serve(listener)
}
