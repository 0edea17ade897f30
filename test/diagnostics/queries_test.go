package diagnostics

import (
	"bytes"
	"fmt"
	"net/http"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/edge/inspect"
	"github.com/edgelb/edgelb/test/lab"
)

const queryRoles = `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: looker}
rules:
- {apiGroups: ["", discovery.k8s.io, edgelb.io], resources: [nodes, services, endpointslices, edgenodes, edgepools, edgepeers, edgeservices], verbs: [list]}
- {apiGroups: [""], resources: [nodes/proxy], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: looker}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: looker}
subjects: [{kind: User, name: looker}, {kind: User, name: asker}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: asker, namespace: default}
rules: [{apiGroups: [edgelb.io], resources: [edgequeries], verbs: [create, delete]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: asker, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: asker}
subjects: [{kind: User, name: asker}]`

func (s site) testQueryRights(t *testing.T) {
	addresses, _ := s.exposeIn(t, v1alpha1.ModeDNAT, "private", lab.Placement{"worker1": 1})
	s.Client.Hold(t, addresses.Port(80), 4)
	s.Apply(t, queryRoles)
	edge, client := s.Host("edge1"), s.Client.V4.String()
	wire := s.Router.Capture(t, edge.Name, func(p lab.Packet) bool { return p.To.Port() == 8481 || p.From.Port() == 8481 })

	s.await(t, "flows private --as asker", 0, "4 open flows", client)
	const refusal = "need the right to create edgequeries.edgelb.io in namespace default"
	for _, command := range [][]string{{"flows", "private"}, {"top", "private"}, {"explain", "private", "--probe"}} {
		check(t, s.edgelb(t, append(command, "--as", "looker")...).shows(2, refusal))
	}
	check(t, s.edgelb(t, "explain", "private", "--as", "looker").shows(0, "only the counters say whether pods answer", "No link is broken."))

	var sent []byte
	for _, packet := range wire.Packets(t) {
		sent = append(sent, bytes.ToLower(packet.Payload)...)
	}
	for text, want := range map[string]bool{"get /queries/default/": true, "authorization": false, "bearer": false, client: false} {
		if bytes.Contains(sent, []byte(text)) != want {
			t.Errorf("%q is on the wire: %t, want %t", text, !want, want)
		}
	}
	var left v1alpha1.EdgeQueryList
	if err := s.Kube.List(t.Context(), &left); err != nil || len(left.Items) > 0 {
		t.Errorf("the commands left %d queries (%v)", len(left.Items), err)
	}

	// Who reaches the port, and even knows a query's name, gets nothing to read, and nothing a second time.
	url := fmt.Sprintf("http://%s/queries/default/known", edge.Port(8481))
	refused := func(when string) {
		if status, body, err := s.Client.Fetch(url); status != http.StatusNotFound {
			t.Errorf("%s: status %d, %q (%v)", when, status, body, err)
		}
	}
	refused("with no query")
	key, err := inspect.NewKey()
	check(t, err)
	check(t, s.Kube.Create(t.Context(), &v1alpha1.EdgeQuery{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "known"},
		Spec:       v1alpha1.EdgeQuerySpec{Action: v1alpha1.QueryFlows, Kind: "EdgeService", Name: "private", PublicKey: key.PublicKey().Bytes()},
	}))
	var sealed string
	lab.Eventually(t, "the agent answers", func() (err error) {
		var status int
		if status, sealed, err = s.Client.Fetch(url); status != http.StatusOK {
			return fmt.Errorf("status %d: %w", status, err)
		}
		return nil
	})
	var answer inspect.Answer
	if other, _ := inspect.NewKey(); answer.Open(other, []byte(sealed)) == nil {
		t.Error("another key opens the answer")
	}
	if err := answer.Open(key, []byte(sealed)); err != nil || len(answer.Flows) != 4 {
		t.Errorf("the query's key gives %+v (%v)", answer, err)
	}
	refused("a second time")
}
