package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/controllers/operator"
)

// Client writes nothing but EdgeQueries.
type Client struct {
	objects client.Client
	core    rest.Interface
}

// NewClient makes no request.
func NewClient(config *rest.Config) (*Client, error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(appsv1.AddToScheme(scheme), corev1.AddToScheme(scheme), discoveryv1.AddToScheme(scheme), coordinationv1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	objects, err := client.New(config, client.Options{Scheme: scheme})
	if err != nil {
		return nil, err
	}
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return &Client{objects: objects, core: core.RESTClient()}, nil
}

func (c *Client) list(ctx context.Context, what string, into client.ObjectList, options ...client.ListOption) error {
	switch err := c.objects.List(ctx, into, options...); {
	case meta.IsNoMatchError(err), apierrors.IsNotFound(err):
		return fmt.Errorf("this cluster has no %s resource: install edgelb, or choose another cluster with --context", what)
	case err != nil:
		return fmt.Errorf("list %ss: %w", what, err)
	}
	return nil
}

// ReadNodes fills in the Nodes and EdgeNodes.
func (c *Client) ReadNodes(ctx context.Context, into *State) error {
	var nodes corev1.NodeList
	var edgeNodes v1alpha1.EdgeNodeList
	if err := c.list(ctx, "EdgeNode", &edgeNodes); err != nil {
		return err
	}
	err := c.list(ctx, "Node", &nodes)
	into.Nodes, into.EdgeNodes = nodes.Items, edgeNodes.Items
	return err
}

// ReadRouting fills in the pools and peers.
func (c *Client) ReadRouting(ctx context.Context, into *State) error {
	var pools v1alpha1.EdgePoolList
	var peers v1alpha1.EdgePeerList
	if err := c.list(ctx, "EdgePool", &pools); err != nil {
		return err
	}
	err := c.list(ctx, "EdgePeer", &peers)
	into.Pools, into.Peers = pools.Items, peers.Items
	return err
}

// ReadServices fills in the EdgeServices, Services and EdgeGrants of a namespace, or of all if it is empty.
func (c *Client) ReadServices(ctx context.Context, namespace string, into *State) error {
	var edgeServices v1alpha1.EdgeServiceList
	var services corev1.ServiceList
	if err := c.list(ctx, "EdgeService", &edgeServices, client.InNamespace(namespace)); err != nil {
		return err
	}
	// A cluster of 0.1 has no EdgeGrants, and roles made for it no right to them. The Services then say nearly as much.
	var grants v1alpha1.EdgeGrantList
	if err := c.objects.List(ctx, &grants, client.InNamespace(namespace)); err != nil && !meta.IsNoMatchError(err) && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
		return fmt.Errorf("list EdgeGrants: %w", err)
	}
	err := c.list(ctx, "Service", &services, client.InNamespace(namespace))
	into.EdgeServices, into.Services, into.Grants = edgeServices.Items, services.Items, grants.Items
	return err
}

// Slices returns a Service's EndpointSlices.
func (c *Client) Slices(ctx context.Context, namespace, service string) ([]discoveryv1.EndpointSlice, error) {
	var list discoveryv1.EndpointSliceList
	err := c.list(ctx, "EndpointSlice", &list, client.InNamespace(namespace), client.MatchingLabels{discoveryv1.LabelServiceName: service})
	return list.Items, err
}

// clockSlack is how far this machine's clock may be ahead of the operator's.
const clockSlack = time.Minute

// OperatorStopped reports whether the operator's lease is vacant or has run out. It
// is false if there is no lease to judge by, as without leader election or the right to list leases.
func (c *Client) OperatorStopped(ctx context.Context) bool {
	var leases coordinationv1.LeaseList
	if c.objects.List(ctx, &leases, client.MatchingFields{"metadata.name": operator.LeaseName}) != nil {
		return false
	}
	for _, lease := range leases.Items {
		lasts := time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0))*time.Second + clockSlack
		if ptr.Deref(lease.Spec.HolderIdentity, "") != "" && lease.Spec.RenewTime != nil && time.Since(lease.Spec.RenewTime.Time) < lasts {
			return false
		}
	}
	return len(leases.Items) > 0
}
