// Package uninstall sees the chart's clean-up of the nodes through to its end.
package uninstall

import (
	"context"
	"errors"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
)

// What the chart calls the DaemonSet that runs `edgelb cleanup`, and how it labels pods.
const (
	daemonSetName = "edgelb-cleanup"
	cleanupPods   = "app.kubernetes.io/name=edgelb,app.kubernetes.io/component=cleanup"
	workloadPods  = "app.kubernetes.io/name=edgelb,app.kubernetes.io/component in (agent,operator)"
)

// Await waits until every ready node is clean, or for the timeout. A node that
// stays unclean is logged but is no error, since a dead node must not block an uninstall.
func Await(ctx context.Context, kube kubernetes.Interface, namespace string, timeout time.Duration, logger *slog.Logger) error {
	var unclean sets.Set[string]
	var lastErr error
	_ = wait.PollUntilContextTimeout(ctx, 500*time.Millisecond, timeout, true, func(ctx context.Context) (bool, error) {
		nodes, done, err := progress(ctx, kube, namespace)
		if err != nil {
			lastErr = err
			return false, nil
		}
		unclean = nodes
		return done, nil
	})
	if unclean == nil {
		return lastErr
	}
	for _, node := range sets.List(unclean) {
		logger.Warn("the node was not cleaned: reboot it, or run `edgelb cleanup` on it", "node", node)
	}
	return dropStuckPods(ctx, kube, namespace, unclean)
}

// progress returns the nodes that are not clean yet, and whether none of them is worth waiting for.
func progress(ctx context.Context, kube kubernetes.Interface, namespace string) (unclean sets.Set[string], done bool, err error) {
	daemonSet, err := kube.AppsV1().DaemonSets(namespace).Get(ctx, daemonSetName, metav1.GetOptions{})
	if err != nil {
		return nil, false, err
	}
	pods, err := kube.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: cleanupPods})
	if err != nil {
		return nil, false, err
	}
	unclean = sets.New[string]()
	for _, pod := range pods.Items {
		// The clean-up is an init container.
		if pod.Status.Phase != corev1.PodRunning {
			unclean.Insert(nodeOf(pod))
		}
	}
	if daemonSet.Status.ObservedGeneration == 0 || len(pods.Items) < int(daemonSet.Status.DesiredNumberScheduled) {
		return unclean, false, nil
	}
	nodes, err := kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return nil, false, err
	}
	for _, node := range nodes.Items {
		for _, condition := range node.Status.Conditions {
			if unclean.Has(node.Name) && condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue {
				return unclean, false, nil
			}
		}
	}
	return unclean, true, nil
}

// nodeOf returns the node of a DaemonSet's pod, which its affinity names until it is scheduled.
func nodeOf(pod corev1.Pod) string {
	if affinity := pod.Spec.Affinity; pod.Spec.NodeName == "" && affinity != nil && affinity.NodeAffinity != nil {
		if required := affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution; required != nil {
			for _, term := range required.NodeSelectorTerms {
				for _, field := range term.MatchFields {
					if field.Key == metav1.ObjectNameField && len(field.Values) == 1 {
						return field.Values[0]
					}
				}
			}
		}
	}
	return pod.Spec.NodeName
}

// dropStuckPods ends the wait for kubelets that will not confirm that edgelb's pods are gone.
func dropStuckPods(ctx context.Context, kube kubernetes.Interface, namespace string, nodes sets.Set[string]) error {
	pods, err := kube.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: workloadPods})
	if err != nil {
		return err
	}
	var failures []error
	for _, pod := range pods.Items {
		if pod.DeletionTimestamp == nil || !nodes.Has(pod.Spec.NodeName) {
			continue
		}
		if err := kube.CoreV1().Pods(namespace).Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0)); !apierrors.IsNotFound(err) {
			failures = append(failures, err)
		}
	}
	return errors.Join(failures...)
}
