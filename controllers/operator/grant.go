package operator

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/controllers/allocator"
	"github.com/edgelb/edgelb/controllers/loadbalancer"
	"github.com/edgelb/edgelb/edge/model"
)

// watchGrants returns the EdgeGrants, read past the cache. An upgrade that left out
// their CRD or the right to them must not stop the operator.
func (o *operator) watchGrants(ctx context.Context) (loadbalancer.Grants, error) {
	var list v1alpha1.EdgeGrantList
	switch err := o.live.List(ctx, &list); {
	case meta.IsNoMatchError(err), apierrors.IsNotFound(err), apierrors.IsForbidden(err):
		o.Logger.Error("cannot read EdgeGrants, so the terms of a Service's addresses are kept only in a condition's message: "+
			"apply this version's CRDs and RBAC, and restart the operator", "error", err)
		return nil, nil
	case err != nil:
		return nil, err
	}
	o.hasGrants = true
	return loadbalancer.GrantsIn(list.Items), onChange(ctx, o, func(before, after *v1alpha1.EdgeGrant) {
		o.serviceQueue.Add(ownerOf(model.KindService, cmp.Or(after, before)))
	})
}

// readGrant returns nil if there is none.
func (o *operator) readGrant(ctx context.Context, service client.ObjectKey) (*v1alpha1.EdgeGrant, error) {
	if !o.hasGrants {
		return nil, nil
	}
	var grant v1alpha1.EdgeGrant
	if err := o.client.Get(ctx, service, &grant); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return &grant, nil
}

func grantedAddresses(grant allocator.Grant) (addresses []v1alpha1.GrantedAddress) {
	for _, lease := range grant.Leases {
		addresses = append(addresses, v1alpha1.GrantedAddress{AllocatedAddress: allocatedAddress(lease), RequestedPool: grant.Pool, SharingKey: grant.SharingKey})
	}
	return addresses
}

// wantedGrant returns a Service's EdgeGrant. It keeps the addresses that the
// Service's status still shows, because the write that replaces them may never happen.
func (t *target) wantedGrant(a assessment) *v1alpha1.EdgeGrant {
	leaving := t.recorded()
	leaving.Leases = slices.DeleteFunc(leaving.Leases, func(lease allocator.Lease) bool { return slices.Contains(a.grant.Addresses(), lease.Address) })
	grant := cmp.Or(t.grant.DeepCopy(), &v1alpha1.EdgeGrant{ObjectMeta: metav1.ObjectMeta{Namespace: t.owner.Namespace, Name: t.owner.Name}})
	if uid := t.object.GetUID(); grant.Spec.ServiceUID != uid {
		// Kubernetes then deletes it with the Service, even after edgelb is gone.
		grant.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: t.owner.Kind.String(), Name: t.owner.Name, UID: uid}}
		grant.Spec.ServiceUID = uid
	}
	grant.Spec.Addresses, grant.Status.Fixes = append(grantedAddresses(a.grant), grantedAddresses(leaving)...), a.fixes()
	return grant
}

// storeGrant reports whether the target has an EdgeGrant that matches the assessment.
func (o *operator) storeGrant(ctx context.Context, t *target, a assessment) (stored bool, err error) {
	if t.owner.Kind != model.KindService || !o.hasGrants {
		return false, nil
	}
	switch grant := t.wantedGrant(a); {
	case t.grant == nil:
		if err = o.client.Create(ctx, grant); err == nil && len(t.recorded().Leases) > 0 {
			o.Logger.Info("made the EdgeGrant of a Service that had addresses and none", "service", t.owner)
		}
	case !equality.Semantic.DeepEqual(t.grant, grant):
		err = o.client.Update(ctx, grant)
	}
	if apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return false, nil
	}
	if err != nil && !lostRace(err) {
		o.events.Eventf(t.object, nil, corev1.EventTypeWarning, v1alpha1.ReasonGrantNotStored, "Allocate", "cannot write the Service's EdgeGrant: %.900v", err)
	}
	return err == nil, err
}

func (o *operator) deleteGrant(ctx context.Context, service client.ObjectKey) error {
	grant, err := o.readGrant(ctx, service)
	if grant == nil {
		return err
	}
	return client.IgnoreNotFound(o.client.Delete(ctx, grant))
}
