package operator

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/edgelb/edgelb/api/v1alpha1"
)

// expireQueries deletes the EdgeQueries that a killed command has left. It polls, so that it needs no CRD to start.
func (o *operator) expireQueries(ctx context.Context) error {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		var queries v1alpha1.EdgeQueryList
		err := o.live.List(ctx, &queries)
		for i := 0; i < len(queries.Items) && err == nil; i++ {
			if query := &queries.Items[i]; time.Since(query.CreationTimestamp.Time) > v1alpha1.QueryLifetime {
				err = client.IgnoreNotFound(o.client.Delete(ctx, query))
			}
		}
		if err != nil && ctx.Err() == nil {
			o.Logger.Warn("cannot delete old EdgeQueries", "error", err)
		}
	}, v1alpha1.QueryLifetime)
	return nil
}
