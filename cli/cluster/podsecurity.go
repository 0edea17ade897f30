package cluster

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// LabelPodSecurity sets the level of Pod Security that a namespace enforces.
const LabelPodSecurity = "pod-security.kubernetes.io/enforce"

// GuardedNamespace returns the namespace of the agents' DaemonSet if its
// Pod Security label refuses their pods. What cannot be read counts as open.
func (c *Client) GuardedNamespace(ctx context.Context) string {
	var sets appsv1.DaemonSetList
	_ = c.objects.List(ctx, &sets, client.MatchingFields{"metadata.name": "edgelb-agent"})
	for _, set := range sets.Items {
		// Pods that run in spite of the label may be exempt.
		if set.Status.DesiredNumberScheduled > 0 && set.Status.CurrentNumberScheduled == set.Status.DesiredNumberScheduled {
			continue
		}
		var namespace corev1.Namespace
		_ = c.objects.Get(ctx, client.ObjectKey{Name: set.Namespace}, &namespace)
		if level := namespace.Labels[LabelPodSecurity]; level != "" && level != "privileged" {
			return set.Namespace
		}
	}
	return ""
}
