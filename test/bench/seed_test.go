package bench

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/edgelb/edgelb/test/lab"
)

// seed stores Services, all alike but for their names, in etcd itself. The API
// server counts every ClusterIP for each one that it hands out, and would take
// minutes. It serves these objects like any others.
func seed(t *testing.T, l *lab.Lab, services []*service) {
	if len(services) == 0 {
		return
	}
	template := services[0].object.DeepCopy()
	check(t, l.Kube.Create(t.Context(), template, client.DryRunAll))
	template.TypeMeta, template.ResourceVersion = metav1.TypeMeta{APIVersion: "v1", Kind: "Service"}, ""

	var puts []etcdOperation
	for i, address := range freeClusterIPs(t, l, len(services)) {
		object := template.DeepCopy()
		object.Name, object.UID = services[i].object.Name, uuid.NewUUID()
		object.Spec.ClusterIP, object.Spec.ClusterIPs = address, []string{address}
		services[i].object = object
		puts = append(puts, put(t, "ipaddresses/"+address, reservationOf(object)), put(t, "services/specs/default/"+object.Name, object))
	}
	const mostOperations = 128 // in one of etcd's transactions
	// A running API server would fall behind, and repair for minutes what it took for leaks.
	l.StopAPIServer(t)
	for batch := range slices.Chunk(puts, mostOperations) {
		commit(t, l, batch)
	}
	l.StartAPIServer(t)
}

func freeClusterIPs(t *testing.T, l *lab.Lab, count int) (free []string) {
	var reservations networkingv1.IPAddressList
	check(t, l.Kube.List(t.Context(), &reservations))
	taken := map[string]bool{}
	for _, reservation := range reservations.Items {
		taken[reservation.Name] = true
	}
	for n := 1; len(free) < count; n++ {
		if address := nth(lab.ServiceCIDRV4, n).String(); !taken[address] {
			free = append(free, address)
		}
	}
	return free
}

// reservationOf returns what the API server's allocator would have written.
func reservationOf(s *corev1.Service) *networkingv1.IPAddress {
	return &networkingv1.IPAddress{
		TypeMeta: metav1.TypeMeta{APIVersion: networkingv1.SchemeGroupVersion.String(), Kind: "IPAddress"},
		ObjectMeta: metav1.ObjectMeta{
			Name: s.Spec.ClusterIP, UID: uuid.NewUUID(), CreationTimestamp: s.CreationTimestamp,
			Labels: map[string]string{"ipaddress.kubernetes.io/ip-family": string(corev1.IPv4Protocol), "ipaddress.kubernetes.io/managed-by": "ipallocator.k8s.io"},
		},
		Spec: networkingv1.IPAddressSpec{ParentRef: &networkingv1.ParentReference{Resource: "services", Namespace: s.Namespace, Name: s.Name}},
	}
}

// An etcdOperation is a write, in the JSON form of etcd's API.
type etcdOperation struct {
	Put struct {
		Key   []byte `json:"key"`
		Value []byte `json:"value"`
	} `json:"requestPut"`
}

func put(t *testing.T, path string, object client.Object) (operation etcdOperation) {
	value, err := json.Marshal(object)
	check(t, err)
	operation.Put.Key, operation.Put.Value = []byte("/registry/"+path), value
	return operation
}

func commit(t *testing.T, l *lab.Lab, operations []etcdOperation) {
	body, err := json.Marshal(map[string][]etcdOperation{"success": operations})
	check(t, err)
	response, err := l.Control.HTTP().Post("http://127.0.0.1:2379/v3/kv/txn", "application/json", bytes.NewReader(body))
	check(t, err)
	defer response.Body.Close()
	if answer, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK {
		t.Fatalf("etcd answered %s: %s", response.Status, answer)
	}
}
