package operator

import (
	"bytes"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/test/lab"
)

func edge(id int32) v1alpha1.EdgeNodeSpec {
	return v1alpha1.EdgeNodeSpec{Role: v1alpha1.RoleEdge, ID: id}
}

var worker = v1alpha1.EdgeNodeSpec{Role: v1alpha1.RoleWorker}

// report plays a node's agent.
func (c cluster) report(t *testing.T, name string, status v1alpha1.EdgeNodeStatus) {
	t.Helper()
	status.Conditions = []metav1.Condition{{Type: "Ready", Status: yes, Reason: "Ready", LastTransitionTime: metav1.Now()}}
	var node v1alpha1.EdgeNode
	c.updateStatus(t, name, &node, func() { node.Status = status })
}

func (c cluster) testReadiness(t *testing.T) {
	n := c.tenant(t, "readiness", "10.7.0.1")
	n.edgeService("web")
	n.await("web", "Ready", no, "NoEndpoints")
	c.Apply(t, `{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4,
		metadata: {namespace: readiness, name: web, labels: {kubernetes.io/service-name: web}},
		endpoints: [{addresses: [10.244.0.1]}, {addresses: [10.244.0.2]}, {addresses: [10.244.0.3], conditions: {ready: false}}]}`)
	n.await("web", "Ready", no, "label one edgelb.io/edge=true")

	c.node(t, "a", true)
	c.awaitEdgeNode(t, "a", edge(1))
	n.await("web", "Ready", no, "a has no report from its agent")
	status := v1alpha1.EdgeNodeStatus{Programmed: []string{"10.7.0.0-10.7.0.5"}}
	c.report(t, "a", status)
	n.await("web", "Ready", no, "there is no EdgePeer")

	c.Apply(t, "{kind: EdgePeer, metadata: {name: rack}, spec: {address: 10.0.0.1, asn: 65000, localASN: 65010}}")
	status.Sessions = []v1alpha1.Session{{Peer: "rack", State: "Idle", LastError: "the router has AS 65001"}}
	c.report(t, "a", status)
	n.await("web", "Ready", no, "no BGP session with rack")
	c.AwaitCondition(t, "EdgePeer", "rack", "Ready", no, "SessionDown: the session is down on a: the router has AS 65001")

	status.Sessions[0].State, status.Announced = v1alpha1.SessionEstablished, []string{"10.7.0.1"}
	c.report(t, "a", status)
	n.await("web", "Ready", yes, "")
	c.AwaitCondition(t, "EdgePeer", "rack", "Ready", yes, "")
	table, err := c.Kubectl("", "get", "edgeservices", "--namespace=readiness")
	if want := "NAME ADDRESS PORTS MODE ENDPOINTS EDGES READY AGE web 10.7.0.1 80/TCP,25/TCP DNAT 2 1 True"; !strings.HasPrefix(strings.Join(strings.Fields(table), " "), want) {
		t.Errorf("kubectl get shows\n%s%v", table, err)
	}

	c.node(t, "w", false)
	c.awaitEdgeNode(t, "w", worker)
	problem := v1alpha1.Problem{Kind: "EdgeService", Namespace: n.name, Name: "web", Reason: "AllChecksFailing", Message: "every endpoint fails its check"}
	c.report(t, "w", v1alpha1.EdgeNodeStatus{Problems: []v1alpha1.Problem{problem}})
	n.await("web", "Degraded", yes, "AllChecksFailing: on w: every endpoint fails its check")
	n.await("web", "Ready", yes, "")
	problem.Blocking, problem.Reason, problem.Message = true, "not a reason", strings.Repeat("é", 40000)
	c.report(t, "w", v1alpha1.EdgeNodeStatus{Problems: []v1alpha1.Problem{problem}})
	n.await("web", "Programmed", no, "Unsupported: on w: é")
	c.deleteNode(t, "w")
	n.await("web", "Ready", yes, "")

	var node corev1.Node
	c.updateStatus(t, "a", &node, func() {
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}
	})
	n.await("web", "Announced", no, "NoEdges")
	c.AwaitCondition(t, "EdgePeer", "rack", "Ready", no, "NoEdges")
}

// testEdgeIDs starts with id 1 given to node a, and a maximum of 3.
func (c cluster) testEdgeIDs(t *testing.T) {
	c.node(t, "b", true)
	c.awaitEdgeNode(t, "b", edge(2))
	c.Delete(t, "EdgeNode", "b")
	c.awaitEdgeNode(t, "b", edge(2))
	var edited v1alpha1.EdgeNode
	c.Update(t, "b", &edited, func() { edited.Spec.ID = 1 })
	c.awaitEdgeNode(t, "b", edge(2))

	c.Operator.Stop(t)
	c.Delete(t, "EdgeNode", "b")
	c.deleteNode(t, "a")
	c.node(t, "c", true)
	c.Operator.Start(t)
	c.awaitEdgeNode(t, "a", v1alpha1.EdgeNodeSpec{})
	c.awaitEdgeNode(t, "b", edge(2))
	c.awaitEdgeNode(t, "c", edge(3))

	c.node(t, "d", true)
	c.awaitEdgeNode(t, "d", edge(0)) // id 1 is in quarantine
	c.awaitEvent(t, "default", "d", "TooManyEdges")
	c.node(t, "a", true)
	c.awaitEdgeNode(t, "a", edge(1))
	c.node(t, "c", false)
	c.awaitEdgeNode(t, "c", worker)

	c.Operator.Args = append(c.Operator.Args, "--edge-id-quarantine=2s")
	c.Operator.Restart(t)
	c.awaitEdgeNode(t, "d", edge(3))
}

func (c cluster) testReplicationKey(t *testing.T) {
	var secret corev1.Secret
	awaitNewKey := func(old []byte) []byte {
		awaitEqual(t, "having a new key", true, func() bool {
			secret = corev1.Secret{}
			must(t, client.IgnoreNotFound(c.Kube.Get(t.Context(), client.ObjectKey{Namespace: lab.Namespace, Name: v1alpha1.ReplicationSecretName}, &secret)))
			return len(secret.Data["current"]) == 32 && !bytes.Equal(secret.Data["current"], old)
		})
		return secret.Data["current"]
	}
	first := awaitNewKey(nil)
	_, err := c.Kubectl("", "annotate", "secret", v1alpha1.ReplicationSecretName, "--namespace", lab.Namespace, v1alpha1.AnnotationRotate+"=now")
	must(t, err)
	second := awaitNewKey(first)
	if !bytes.Equal(secret.Data["previous"], first) || len(secret.Annotations) != 0 {
		t.Errorf("after a rotation: %v, %v", secret.Data, secret.Annotations)
	}
	must(t, c.Kube.Delete(t.Context(), &secret))
	third := awaitNewKey(second)
	secret.Data["current"] = []byte("short")
	must(t, c.Kube.Update(t.Context(), &secret))
	awaitNewKey(third)
}

func (c cluster) testSecretsElsewhere(t *testing.T) {
	for _, account := range []string{"edgelb-operator", "edgelb-agent"} {
		_, err := c.Kubectl("", "--kubeconfig", c.Kubeconfig(t, account, ""), "get", "secrets", "--namespace=kube-system")
		if err == nil || !strings.Contains(err.Error(), "Forbidden") {
			t.Errorf("%s lists Secrets in kube-system: %v", account, err)
		}
	}
}
