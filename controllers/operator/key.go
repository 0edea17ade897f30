package operator

import (
	"context"
	"crypto/rand"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/edgelb/edgelb/api/v1alpha1"
)

// reconcileKey makes the replication key, and replaces it when asked or when it is unusable.
func (o *operator) reconcileKey(ctx context.Context, name string) error {
	var secret corev1.Secret
	err := o.client.Get(ctx, client.ObjectKey{Namespace: o.Namespace, Name: name}, &secret)
	if apierrors.IsNotFound(err) {
		return o.client.Create(ctx, &corev1.Secret{ObjectMeta: o.ownMeta(name), Data: map[string][]byte{v1alpha1.ReplicationKeyCurrent: newKey()}})
	}
	if err != nil {
		return err
	}
	current := secret.Data[v1alpha1.ReplicationKeyCurrent]
	usable := len(current) == v1alpha1.ReplicationKeyBytes
	if _, rotate := secret.Annotations[v1alpha1.AnnotationRotate]; usable && !rotate {
		return nil
	}
	delete(secret.Annotations, v1alpha1.AnnotationRotate)
	secret.Data = map[string][]byte{v1alpha1.ReplicationKeyCurrent: newKey()}
	if usable {
		secret.Data[v1alpha1.ReplicationKeyPrevious] = current
	}
	if err := o.client.Update(ctx, &secret); err != nil {
		return client.IgnoreNotFound(err)
	}
	if usable {
		o.events.Eventf(&secret, nil, corev1.EventTypeNormal, "Rotated", "Rotate", "the replication key was rotated")
	} else {
		o.events.Eventf(&secret, nil, corev1.EventTypeWarning, "Replaced", "Rotate",
			"the replication key had %d bytes and not %d, so it was replaced", len(current), v1alpha1.ReplicationKeyBytes)
	}
	return nil
}

func newKey() []byte {
	key := make([]byte, v1alpha1.ReplicationKeyBytes)
	_, _ = rand.Read(key) // it never fails
	return key
}
