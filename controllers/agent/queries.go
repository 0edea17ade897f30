package agent

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/controllers/convert"
	"github.com/edgelb/edgelb/edge"
	"github.com/edgelb/edgelb/edge/inspect"
	"github.com/edgelb/edgelb/edge/iprange"
	"github.com/edgelb/edgelb/edge/model"
)

// QueryRoute is the pattern under which Queries must be served.
const QueryRoute = "GET /queries/{namespace}/{name}"

// parallelQueries bounds the memory and the CPU that all users together can take.
const parallelQueries = 2

var actions = map[v1alpha1.QueryAction]inspect.Action{
	v1alpha1.QueryFlows: inspect.Flows, v1alpha1.QuerySources: inspect.Sources, v1alpha1.QueryProbe: inspect.SendProbes,
}

// Queries answers each EdgeQuery once. The request only says when: what is
// asked, and who can read the answer, come from the API server.
type Queries struct {
	node    *edge.Node
	running *semaphore.Weighted

	mutex sync.Mutex
	// pending has nil for a query that has been answered.
	pending map[model.ObjectName]*v1alpha1.EdgeQuery
}

// NewQueries knows no query until it is given to Run.
func NewQueries(node *edge.Node) *Queries {
	return &Queries{node: node, running: semaphore.NewWeighted(parallelQueries), pending: map[model.ObjectName]*v1alpha1.EdgeQuery{}}
}

func (q *Queries) set(query *v1alpha1.EdgeQuery) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	if _, known := q.pending[convert.Name(query)]; !known {
		q.pending[convert.Name(query)] = query
	}
}

func (q *Queries) remove(name model.ObjectName) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	delete(q.pending, name)
}

func (q *Queries) take(name model.ObjectName) *v1alpha1.EdgeQuery {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	query := q.pending[name]
	if query == nil || time.Since(query.CreationTimestamp.Time) > v1alpha1.QueryLifetime {
		return nil
	}
	q.pending[name] = nil
	return query
}

func (q *Queries) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	query := q.take(model.ObjectName{Namespace: r.PathValue("namespace"), Name: r.PathValue("name")})
	if query == nil {
		http.NotFound(w, r)
		return
	}
	sealed, err := q.answer(r.Context(), query)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	_, _ = w.Write(sealed) // the client has gone
}

func (q *Queries) answer(ctx context.Context, query *v1alpha1.EdgeQuery) ([]byte, error) {
	spec := query.Spec
	key, err := inspect.ParseKey(spec.PublicKey)
	if err != nil {
		return nil, err
	}
	action := actions[spec.Action]
	if action == nil {
		return nil, fmt.Errorf("this agent does not know the action %q", spec.Action)
	}
	if err := q.running.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer q.running.Release(1)
	service := model.Owner{Kind: model.Kind(spec.Kind), ObjectName: model.ObjectName{Namespace: query.Namespace, Name: spec.Name}}
	answer, err := q.node.Inspect(ctx, service, action, inspect.Question{Clients: iprange.Sources(spec.Clients), Limit: max(1, int(spec.Limit))})
	if err != nil {
		answer = inspect.Answer{Error: err.Error()}
	}
	return answer.Seal(key)
}
