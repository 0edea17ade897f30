// Package httpserver serves HTTP on ports that strangers can reach.
package httpserver

import (
	"container/list"
	"net"
	"net/http"
	"sync"
	"time"
)

// MaxConnections is the cap of a server that probes and scrapes use.
const MaxConnections = 256

const (
	readTimeout  = 10 * time.Second
	writeTimeout = 30 * time.Second
	// idleTimeout outlasts the usual gap between scrapes.
	idleTimeout    = 2 * time.Minute
	maxHeaderBytes = 16 << 10
)

// New returns a server with timeouts, whose connections count toward the limit. Its handler gets no request body.
func New(handler http.Handler, limit *Limit) *http.Server {
	return &http.Server{
		Handler:     withoutBody(handler),
		ReadTimeout: readTimeout, WriteTimeout: writeTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
		ConnState: limit.track,
	}
}

// withoutBody keeps net/http from waiting for a body before it answers, which would hold one of the few places for scrapes.
func withoutBody(handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength != 0 {
			w.Header().Set("Connection", "close")
			_ = http.NewResponseController(w).SetReadDeadline(time.Now()) // else the read timeout ends the wait
		}
		handler.ServeHTTP(w, r)
	})
}

// Limit caps the connections of one or more servers. A new connection closes the one that
// has been quiet longest. Refusing or queueing the new one, as netutil.LimitListener
// does, would let idle strangers keep kubelet's probes out.
type Limit struct {
	max   int
	mutex sync.Mutex
	// order has the quietest connection first.
	order  list.List
	places map[net.Conn]*list.Element
}

// NewLimit returns a limit of so many connections.
func NewLimit(connections int) *Limit {
	return &Limit{max: connections, places: map[net.Conn]*list.Element{}}
}

func (l *Limit) track(conn net.Conn, state http.ConnState) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	switch place := l.places[conn]; {
	case state == http.StateNew:
		if len(l.places) == l.max {
			quietest := l.order.Remove(l.order.Front()).(net.Conn)
			delete(l.places, quietest)
			_ = quietest.Close()
		}
		l.places[conn] = l.order.PushBack(conn)
	case place == nil: // closed above
	case state == http.StateActive, state == http.StateIdle:
		l.order.MoveToBack(place)
	default:
		l.order.Remove(place)
		delete(l.places, conn)
	}
}
