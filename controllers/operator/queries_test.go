package operator

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/edgelb/edgelb/api/v1alpha1"
)

// queryStore stands in for the API server, which cannot be made to backdate an object.
type queryStore struct {
	client.Client
	queries []v1alpha1.EdgeQuery
}

func (s *queryStore) List(_ context.Context, list client.ObjectList, _ ...client.ListOption) error {
	list.(*v1alpha1.EdgeQueryList).Items = slices.Clone(s.queries)
	return nil
}

func (s *queryStore) Delete(_ context.Context, object client.Object, _ ...client.DeleteOption) error {
	s.queries = slices.DeleteFunc(s.queries, func(q v1alpha1.EdgeQuery) bool { return q.Name == object.GetName() })
	return nil
}

func TestOnlyOldQueriesAreDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		aged := func(name string, age time.Duration) v1alpha1.EdgeQuery {
			return v1alpha1.EdgeQuery{ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.NewTime(time.Now().Add(-age))}}
		}
		store := &queryStore{queries: []v1alpha1.EdgeQuery{aged("old", time.Hour), aged("new", time.Second)}}
		go func() { _ = (&operator{client: store, live: store}).expireQueries(t.Context()) }()

		synctest.Wait()

		if len(store.queries) != 1 || store.queries[0].Name != "new" {
			t.Errorf("left %+v", store.queries)
		}
	})
}
