package agent

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/edge"
	"github.com/edgelb/edgelb/edge/model"
)

// apiServer takes a reporter's writes.
type apiServer struct {
	*testing.T
	events   chan *corev1.Event
	statuses chan v1alpha1.EdgeNodeStatus
	// hangUps is how many of the next writes get no answer.
	hangUps atomic.Int32
}

func (s *apiServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	if r.Method != http.MethodGet && s.hangUps.Add(-1) >= 0 {
		panic(http.ErrAbortHandler)
	}
	w.Header().Set("Content-Type", "application/json")
	switch r.Method + " " + r.URL.Path {
	case "POST /api/v1/namespaces/shop/events":
		event := &corev1.Event{}
		if _, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, event); err != nil {
			s.Error(err)
		}
		_ = json.NewEncoder(w).Encode(event)
		s.events <- event
	case "PATCH /apis/edgelb.io/v1alpha1/edgenodes/edge1/status":
		var patch [1]struct{ Value v1alpha1.EdgeNodeStatus }
		if err := json.Unmarshal(body, &patch); err != nil {
			s.Error(err)
		}
		_ = json.NewEncoder(w).Encode(v1alpha1.EdgeNode{ObjectMeta: metav1.ObjectMeta{Name: "edge1"}, Status: patch[0].Value})
		s.statuses <- patch[0].Value
	default:
		s.Errorf("unexpected %s %s", r.Method, r.URL)
	}
}

// startReporter runs one that knows every Service but "gone".
func startReporter(t *testing.T) (*apiServer, *reporter, chan<- edge.Status) {
	api := &apiServer{T: t, events: make(chan *corev1.Event, 100), statuses: make(chan v1alpha1.EdgeNodeStatus, 100)}
	server := httptest.NewServer(api)
	t.Cleanup(server.Close)
	clients, err := newClients(&rest.Config{Host: server.URL, QPS: -1})
	if err != nil {
		t.Fatal(err)
	}
	r := newReporter(Config{Log: slog.New(slog.DiscardHandler), Node: "edge1"}, clients, func(name model.ObjectName) (types.UID, bool) {
		return types.UID("uid-" + name.Name), name.Name != "gone"
	})
	statuses := make(chan edge.Status)
	go r.run(t.Context(), statuses)
	return api, r, statuses
}

func next[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(20 * time.Second):
		t.Fatalf("no %T was written", value)
	}
	return value
}

func conflict(kind model.Kind, name string) model.Problem {
	return model.Problem{Owner: model.Owner{Kind: kind, ObjectName: model.ObjectName{Namespace: "shop", Name: name}}, Reason: model.ReasonConflict, Message: "100% taken"}
}

func TestAnEventOutlivesALostConnection(t *testing.T) {
	t.Parallel()
	api, _, statuses := startReporter(t)
	api.hangUps.Store(1)

	statuses <- edge.Status{Problems: []model.Problem{conflict(model.KindService, "web")}}

	event := next(t, api.events)
	if want := (corev1.ObjectReference{APIVersion: "v1", Kind: "Service", Namespace: "shop", Name: "web", UID: "uid-web"}); event.InvolvedObject != want {
		t.Errorf("the event is about %+v", event.InvolvedObject)
	}
	if got := fmt.Sprint(event.Type, " ", event.Reason, " ", event.Source.Component, " ", event.Source.Host, " ", event.Message); got != "Warning AddressConflict edgelb-agent edge1 on node edge1: 100% taken" {
		t.Errorf("got %s", got)
	}
}

func TestEachProblemOfAServiceGetsOneEvent(t *testing.T) {
	t.Parallel()
	api, _, statuses := startReporter(t)
	problems := []model.Problem{conflict(model.KindEdgeService, "told-by-the-operator"), conflict(model.KindService, "gone")}
	var want, got []string
	for i := range eventsPerWrite + 2 {
		want = append(want, fmt.Sprint("s", i))
		problems = append(problems, conflict(model.KindService, want[i]))
	}

	statuses <- edge.Status{Problems: problems}
	for range want {
		got = append(got, next(t, api.events).InvolvedObject.Name)
	}
	// Events go out in order, so a repeated one would come before this.
	statuses <- edge.Status{Problems: append(problems, conflict(model.KindService, "last"))}
	got = append(got, next(t, api.events).InvolvedObject.Name)

	if strings.Join(got, " ") != strings.Join(append(want, "last"), " ") {
		t.Errorf("events for %v", got)
	}
}

func TestTheStatusIsWrittenUntilItIsStoredAndThenOnlyIfItChanges(t *testing.T) {
	t.Parallel()
	api, r, statuses := startReporter(t)
	api.hangUps.Store(1)
	r.observe(&v1alpha1.EdgeNode{ObjectMeta: metav1.ObjectMeta{Name: "edge1"}})

	for _, unreachable := range []model.NodeName{"first", "second"} {
		statuses <- edge.Status{Unreachable: []model.NodeName{unreachable}}
		if got := next(t, api.statuses).Unreachable; len(got) != 1 || got[0] != string(unreachable) {
			t.Fatalf("wrote %v, want %s", got, unreachable)
		}
		statuses <- edge.Status{Unreachable: []model.NodeName{unreachable}}
	}

	r.observe(&v1alpha1.EdgeNode{ObjectMeta: metav1.ObjectMeta{Name: "edge1"}}) // the operator has made it anew
	if got := next(t, api.statuses).Unreachable; len(got) != 1 || got[0] != "second" {
		t.Errorf("wrote %v", got)
	}
}
