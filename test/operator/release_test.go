//go:build upgrade

package operator

import (
	"flag"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/test/lab"
)

var record = flag.Bool("record", false, "rewrite "+releasedObjects+" with what the released operator stores")

// TestUpgradeOfGrants takes turns between the released operator and this one.
func TestUpgradeOfGrants(t *testing.T) {
	release := os.Getenv("EDGELB_RELEASE")
	if release == "" {
		t.Fatal("EDGELB_RELEASE must name a released program: use `make test-upgrade`")
	}
	c := cluster{lab.Start(t, lab.Options{ControlPlaneOnly: true, NoOperator: true, NoPool: true})}
	c.Operator.Args[0] = release
	c.Operator.Start(t)
	n := c.tenant(t, "released", "10.30.0.1-10.30.0.9, 'fd00:30::1'")
	n.makeGrants()
	if *record {
		n.record()
	}
	run := func(program string) {
		c.Operator.Stop(t)
		c.Operator.Args[0] = program
		c.Operator.Start(t)
	}

	run(lab.Binary(t))
	n.awaitGrants(releasedGrants)

	run(release)
	for name := range releasedGrants {
		n.awaitBalancer(name, "Accepted", yes, "Accepted: granted from")
	}
	n.service("dual", "edgelb.io/sharing-key: later", ours+"ports: [{port: 80}], ipFamilyPolicy: RequireDualStack")
	n.awaitBalancer("dual", "Accepted", yes, `sharing key "later"`)
	n.service("guest", "edgelb.io/sharing-key: later", ours+"ports: [{port: 81}]")
	n.balances("guest", "10.30.0.1")

	run(lab.Binary(t))
	n.awaitGrants(releasedGrants, map[string]string{
		"dual":  "10.30.0.1 released  later; fd00:30::1 released  later",
		"guest": "10.30.0.1 released  later",
	})
}

// makeGrants leads to releasedGrants, some of which no spec and no pool tells any longer.
func (n tenant) makeGrants() {
	pool := func(name, addresses string) {
		n.Apply(n, "{kind: EdgePool, metadata: {name: "+name+"}, spec: {autoAssign: false, addresses: ["+addresses+"]}}")
	}
	const key = "edgelb.io/sharing-key: '" + oddKey + "'"
	pool("released-shrunk", "10.30.1.1-10.30.1.2")
	pool("released-gone", "10.30.2.1")
	for _, row := range [][4]string{
		{"dual", "", "ports: [{port: 80}], ipFamilyPolicy: RequireDualStack", "10.30.0.1 fd00:30::1"},
		{"mail", key, "ports: [{port: 25}]", "10.30.0.2"},
		{"rekeyed", key, "ports: [{port: 80}]", "10.30.0.2"},
		{"shrunk", "edgelb.io/pool: released-shrunk", "ports: [{port: 80}]", "10.30.1.1"},
		{"gone", "metallb.io/address-pool: released-gone", "ports: [{port: 80}]", "10.30.2.1"},
	} {
		n.service(row[0], row[1], ours+row[2])
		n.balances(row[0], strings.Fields(row[3])...)
	}
	n.service("rekeyed", "edgelb.io/sharing-key: refused, edgelb.io/addresses: 10.30.0.2", ours+"ports: [{port: 80}]")
	n.awaitBalancer("rekeyed", "Allocated", no, "is held by Service released/mail")
	pool("released-shrunk", "10.30.1.2")
	n.Delete(n, "EdgePool", "released-gone")
	n.awaitBalancer("shrunk", "Degraded", yes, "no longer has")
	n.awaitBalancer("gone", "Degraded", yes, "is gone")
}

// record leaves out only what an API server fills in.
func (n tenant) record() {
	var pools v1alpha1.EdgePoolList
	var services corev1.ServiceList
	must(n.T, n.Kube.List(n.Context(), &pools))
	must(n.T, n.Kube.List(n.Context(), &services, client.InNamespace(n.name)))
	var documents []string
	add := func(object any, meta *metav1.ObjectMeta) {
		*meta = metav1.ObjectMeta{Namespace: meta.Namespace, Name: meta.Name, Annotations: meta.Annotations}
		text, err := yaml.Marshal(object)
		must(n.T, err)
		documents = append(documents, string(text))
	}
	for _, pool := range pools.Items {
		pool.APIVersion, pool.Kind = v1alpha1.GroupVersion.String(), "EdgePool"
		add(&pool, &pool.ObjectMeta)
	}
	for _, service := range services.Items {
		if service.Spec.Type == corev1.ServiceTypeLoadBalancer {
			service.APIVersion, service.Kind = "v1", "Service"
			service.Spec.ClusterIP, service.Spec.ClusterIPs, service.Spec.Ports[0].NodePort = "", nil, 0
			add(&service, &service.ObjectMeta)
		}
	}
	const heading = "# Stored by the operator of 0.1.0, and recorded by TestUpgradeOfGrants. Do not edit.\n"
	must(n.T, os.WriteFile(releasedObjects, []byte(heading+strings.Join(documents, "---\n")), 0o644))
}
