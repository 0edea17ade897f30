//go:build cni

package cni

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/test/lab"
	"github.com/edgelb/edgelb/test/lab/replicated"
)

var heldMix = lab.Mix{lab.Idle: 20, lab.Talk: 10, lab.Push: 10}

func (s *scene) failsOver(t *testing.T) {
	t.Run("connections outlive an edge", s.losesEdge)
	t.Run("a dead worker gets no traffic", s.losesWorker)
}

func (s *scene) losesEdge(t *testing.T) {
	lost, left := s.Host("edge2"), s.Host("edge1")
	var load lab.Load
	for _, service := range s.services {
		if service.mode == v1alpha1.ModeMasquerade {
			continue // whose flows end with their edge
		}
		held := s.Client.HoldMix(t, service.Addrs, 80, heldMix)
		if load = append(load, held...); service.mode == v1alpha1.ModeDirect {
			replicated.AwaitPins(t, left, held.Conns()...)
		} else {
			replicated.AwaitEntries(t, left, held.Conns()...)
		}
	}
	// With one more pod the hash sends most flows elsewhere, so only replication can save them.
	added := s.web.Add(t, "worker2")
	defer func() {
		s.web.Remove(t, added)
		s.awaitPods(t, s.web.Pods()...)
	}()
	s.awaitPods(t, s.web.Pods()...)

	s.without(t, lost, func() {
		s.awaitRoutes(t, left)
		load.NoneBroken(t)
		s.awaitPods(t, s.web.Pods()...)
	})
	load.NoneBroken(t)
	load.Close()
}

func (s *scene) losesWorker(t *testing.T) {
	worker := s.Host("worker2")
	s.awaitUnreachable(t)
	s.without(t, worker, func() {
		s.awaitUnreachable(t, worker.Name)
		s.awaitPods(t, slices.DeleteFunc(s.web.Pods(), func(pod *lab.Pod) bool { return pod.Node == worker })...)
	})
	s.awaitPods(t, s.web.Pods()...)
}

// without cuts a node off for a while.
func (s *scene) without(t *testing.T, node *lab.Host, meanwhile func()) {
	t.Helper()
	node.Cut(t)
	defer func() {
		node.Restore(t)
		s.awaitRoutes(t, s.Edges()...)
		s.awaitUnreachable(t)
	}()
	meanwhile()
}

// awaitUnreachable waits until the edges' probes miss exactly these nodes.
func (s *scene) awaitUnreachable(t *testing.T, nodes ...string) {
	t.Helper()
	for _, edge := range s.Edges() {
		lab.Eventually(t, fmt.Sprint(edge, " misses only ", nodes), func() error {
			var object v1alpha1.EdgeNode
			if err := s.Kube.Get(t.Context(), client.ObjectKey{Name: edge.Name}, &object); err != nil || slices.Equal(object.Status.Unreachable, nodes) {
				return err
			}
			return fmt.Errorf("it misses %v", object.Status.Unreachable)
		})
	}
}

// awaitPods waits until new connections to every service reach exactly these pods.
func (s *scene) awaitPods(t *testing.T, pods ...*lab.Pod) {
	t.Helper()
	edges := slices.DeleteFunc(s.Edges(), (*lab.Host).IsCut)
	for _, g := range targets(s.services...) {
		shares := g.shares(edges, pods)
		want := slices.DeleteFunc(slices.Clone(pods), func(pod *lab.Pod) bool { return shares[pod.Name] == 0 })
		requests := g.requests(enough)
		// The timeout allows for a repeated SYN: a pod may hold the client's port in TIME_WAIT for another address.
		requests.Timeout, requests.Parallel = 3*time.Second, enough
		lab.Eventually(t, fmt.Sprint(g, " reaches ", want), func() error { return s.Client.Send(requests).Reached(want...) })
	}
}
