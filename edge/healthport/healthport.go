// Package healthport answers on the healthCheckNodePort of Services.
package healthport

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"

	"github.com/edgelb/edgelb/edge/httpserver"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
)

// maxConnections is for all ports together, so that Services cannot multiply it.
const maxConnections = 1024

// Servers is not safe for concurrent use.
type Servers struct {
	// Healthy reports whether the node's rules are up to date.
	Healthy func() bool
	open    map[model.ObjectName]*server
	limit   *httpserver.Limit
}

type server struct {
	http  *http.Server
	port  uint16
	ready atomic.Int64
}

// Set opens and closes ports. It returns those that would not open; the next call tries them again.
func (s *Servers) Set(ctx context.Context, ports map[model.ObjectName]plan.HealthPort) []model.Problem {
	if s.open == nil {
		s.open, s.limit = map[model.ObjectName]*server{}, httpserver.NewLimit(maxConnections)
	}
	for name, open := range s.open {
		if ports[name].Port != open.port {
			_ = open.http.Close()
			delete(s.open, name)
		}
	}
	var problems []model.Problem
	for name, port := range ports {
		if open := s.open[name]; open != nil {
			open.ready.Store(int64(port.Ready))
		} else if err := s.listen(ctx, name, port); err != nil {
			problems = append(problems, model.Problem{
				Owner:   model.Owner{Kind: model.KindService, ObjectName: name},
				Reason:  "HealthCheckNodePortTaken",
				Message: fmt.Sprintf("healthCheckNodePort %d is not served: %v", port.Port, err),
			})
		}
	}
	return problems
}

func (s *Servers) listen(ctx context.Context, name model.ObjectName, port plan.HealthPort) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprint(":", port.Port))
	if err != nil {
		return err
	}
	open := &server{port: port.Port}
	open.ready.Store(int64(port.Ready))
	open.http = httpserver.New(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { answer(w, name, open.ready.Load(), s.Healthy()) }), s.limit)
	s.open[name] = open
	go func() { _ = open.http.Serve(listener) }()
	return nil
}

// answer has the form that outside load balancers know from kube-proxy.
func answer(w http.ResponseWriter, name model.ObjectName, ready int64, healthy bool) {
	type service struct {
		Namespace string `json:"namespace"`
		Name      string `json:"name"`
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Load-Balancing-Endpoint-Weight", strconv.FormatInt(ready, 10))
	if ready == 0 || !healthy {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_ = json.NewEncoder(w).Encode(struct {
		Service        service `json:"service"`
		LocalEndpoints int64   `json:"localEndpoints"`
		Healthy        bool    `json:"serviceProxyHealthy"`
	}{service(name), ready, healthy})
}
