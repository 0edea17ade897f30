package operator

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// +kubebuilder:rbac:groups=edgelb.io,resources=edgepools;edgepeers,verbs=patch

const helmPolicy = "helm.sh/resource-policy"

// keepHooked stops a rollback from deleting a pool or a peer that chart 0.1.0 made
// in a hook. A later chart cannot: Helm 3 changes nothing in an object that it adopts.
func (o *operator) keepHooked(ctx context.Context, object client.Object) error {
	marks := object.GetAnnotations()
	if marks["helm.sh/hook"] == "" || marks["meta.helm.sh/release-name"] == "" || marks[helmPolicy] != "" {
		return nil
	}
	err := o.client.Patch(ctx, object, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"annotations":{"`+helmPolicy+`":"keep"}}}`)))
	if apierrors.IsForbidden(err) { // as under the RBAC of 0.1.0, which must not hold up the status
		o.Logger.Warn("a Helm rollback may delete this pool or peer: annotate it with "+helmPolicy+"=keep", "name", object.GetName(), "error", err)
		return nil
	}
	return client.IgnoreNotFound(err)
}
