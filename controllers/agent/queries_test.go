package agent

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/controllers/convert"
)

func TestAQueryIsGoodOnceAndForItsLifetime(t *testing.T) {
	queries := NewQueries(nil)
	for age, want := range map[time.Duration]bool{0: true, v1alpha1.QueryLifetime + time.Second: false} {
		query := &v1alpha1.EdgeQuery{ObjectMeta: metav1.ObjectMeta{Name: age.String(), CreationTimestamp: metav1.NewTime(time.Now().Add(-age))}}
		queries.set(query)
		if got := queries.take(convert.Name(query)) != nil; got != want {
			t.Errorf("a query of age %v is taken: %t, want %t", age, got, want)
		}
		queries.set(query) // as when the watch starts again
		if queries.take(convert.Name(query)) != nil {
			t.Errorf("a query of age %v is taken twice", age)
		}
	}
}
