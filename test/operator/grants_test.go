package operator

import (
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/test/lab"
)

const (
	ours            = "type: LoadBalancer, loadBalancerClass: edgelb.io/edge, "
	releasedObjects = "testdata/released.yaml"
	oddKey          = `a "key", with: 100%`
)

// releasedGrants are those of releasedObjects: address, pool, requested pool and sharing key.
var releasedGrants = map[string]string{
	"dual":    "10.30.0.1 released  ; fd00:30::1 released  ",
	"mail":    "10.30.0.2 released  " + oddKey,
	"rekeyed": "10.30.0.2 released  " + oddKey,
	"shrunk":  "10.30.1.1 released-shrunk released-shrunk ",
	"gone":    "10.30.2.1 released-gone released-gone ",
}

// awaitGrants waits until the namespace has just these EdgeGrants, of which
// later ones replace earlier, and until each Service's status agrees.
func (n tenant) awaitGrants(grants ...map[string]string) {
	n.Helper()
	want := map[string]string{}
	for _, some := range grants {
		maps.Copy(want, some)
	}
	maps.DeleteFunc(want, func(_, grant string) bool { return grant == "" })
	lab.Eventually(n, "the EdgeGrants are as wanted", func() error {
		var list v1alpha1.EdgeGrantList
		must(n.T, n.Kube.List(n.Context(), &list, client.InNamespace(n.name)))
		got := map[string]string{}
		for _, grant := range list.Items {
			var entries []string
			for _, a := range grant.Spec.Addresses {
				entries = append(entries, fmt.Sprint(a.IP, " ", a.Pool, " ", a.RequestedPool, " ", a.SharingKey))
			}
			got[grant.Name] = strings.Join(entries, "; ")
		}
		if diff := cmp.Diff(want, got); diff != "" {
			return fmt.Errorf("they differ:\n%s", diff)
		}
		return nil
	})
	for name, grant := range want {
		var addresses []string
		for entry := range strings.SplitSeq(grant, "; ") {
			addresses = append(addresses, strings.Fields(entry)[0])
		}
		n.awaitBalancer(name, "Accepted", yes, v1alpha1.ReasonGranted+": granted from")
		n.balances(name, addresses...)
	}
}

func (n tenant) setAccepted(name, reason, message string) {
	n.Helper()
	var service corev1.Service
	n.updateStatus(n.T, n.name+"/"+name, &service, func() {
		accepted := meta.FindStatusCondition(service.Status.Conditions, v1alpha1.ServiceConditionAccepted)
		accepted.Reason, accepted.Message = reason, message
	})
}

func (n tenant) acceptedMessages() map[string]string {
	messages := map[string]string{}
	for name := range releasedGrants {
		messages[name] = meta.FindStatusCondition(n.balancer(name).Status.Conditions, v1alpha1.ServiceConditionAccepted).Message
	}
	return messages
}

func (c cluster) testGrants(t *testing.T) {
	n := tenant{cluster: c, T: t, name: "released"}
	whileStopped := func(change func()) {
		c.Operator.Stop(t)
		change()
		c.Operator.Start(t)
	}
	var written map[string]string
	sameMessages := func() {
		t.Helper()
		if diff := cmp.Diff(written, n.acceptedMessages()); diff != "" {
			t.Errorf("agents of 0.1 would read other terms:\n%s", diff)
		}
	}

	t.Log("what the release stored moves to EdgeGrants")
	whileStopped(func() {
		c.Apply(t, "{apiVersion: v1, kind: Namespace, metadata: {name: released}}")
		stored, err := os.ReadFile(releasedObjects)
		must(t, err)
		for document := range strings.SplitSeq(string(stored), "\n---\n") {
			object := decode(t, document)
			must(t, c.Kube.Create(t.Context(), object))
			object.Object["status"] = decode(t, document).Object["status"]
			must(t, c.Kube.Status().Update(t.Context(), object))
		}
		written = n.acceptedMessages()
	})
	n.awaitGrants(releasedGrants)
	sameMessages()
	var grant v1alpha1.EdgeGrant
	if c.Get(t, "released/mail", &grant); len(grant.OwnerReferences) != 1 || grant.OwnerReferences[0].UID != n.balancer("mail").UID {
		t.Errorf("the Service does not own its EdgeGrant: %+v", grant.OwnerReferences)
	}

	t.Log("from then on the message is not read")
	whileStopped(func() {
		for name := range releasedGrants {
			n.setAccepted(name, v1alpha1.ReasonGranted, `granted from pools "a", for requested pool "b" and sharing key "`+name+`"`)
		}
	})
	for name, message := range written {
		n.awaitBalancer(name, "Accepted", yes, message)
	}
	n.awaitGrants(releasedGrants)

	t.Log("a deleted EdgeGrant comes back")
	c.Delete(t, "EdgeGrant", "released/rekeyed")
	n.awaitGrants(releasedGrants)

	t.Log("a message that is needed and cannot be read is reported, and costs no address")
	whileStopped(func() { n.setAccepted("mail", v1alpha1.ReasonAccepted, "reworded") })
	c.awaitEvent(t, n.name, "mail", v1alpha1.ReasonGrantUnreadable)
	n.awaitGrants(releasedGrants)
	sameMessages()

	t.Log("what the release changed after a rollback outranks the EdgeGrant")
	later := map[string]string{"gone": "10.30.2.1 released-later released-gone "}
	whileStopped(func() {
		n.setAccepted("gone", v1alpha1.ReasonAccepted, `granted from pools "released-later", for requested pool "released-gone" and sharing key ""`)
		must(t, c.Kube.Delete(t.Context(), n.balancer("dual")))
	})
	later["dual"] = ""
	n.awaitGrants(releasedGrants, later)

	t.Log("an EdgeGrant follows a move, and ends with its Service's type")
	n.service("moving", "edgelb.io/addresses: 10.30.0.5", ours+"ports: [{port: 80}]")
	n.balances("moving", "10.30.0.5")
	n.service("moving", "edgelb.io/addresses: 10.30.0.6", ours+"ports: [{port: 80}]")
	n.awaitGrants(releasedGrants, later, map[string]string{"moving": "10.30.0.6 released  "})
	n.service("moving", "", "type: ClusterIP, ports: [{port: 80}]")
	n.awaitGrants(releasedGrants, later)

	t.Log("without the CRD, as with crds.install=false, the old form serves")
	crd := lab.Root() + "/config/crd/bases/edgelb.io_edgegrants.yaml"
	kubectl := func(args ...string) {
		_, err := c.Kubectl("", args...)
		must(t, err)
	}
	kubectl("delete", "--filename", crd)
	for _, name := range []string{"mail", "rekeyed"} {
		n.awaitBalancer(name, "Accepted", yes, v1alpha1.ReasonAccepted+": "+written[name])
	}
	c.awaitEvent(t, n.name, "mail", v1alpha1.ReasonGrantNotStored)
	c.Operator.Restart(t)
	n.service("new", "edgelb.io/addresses: 10.30.0.7", ours+"ports: [{port: 80}]")
	n.balances("new", "10.30.0.7")
	if log := c.Operator.Log(); !strings.Contains(log, "cannot read EdgeGrants") {
		t.Errorf("the log does not tell of it:\n%s", log)
	}
	whileStopped(func() {
		kubectl("apply", "--server-side", "--filename", crd)
		kubectl("wait", "--for=condition=Established", "--filename", crd)
	})
	n.awaitGrants(releasedGrants, later, map[string]string{"new": "10.30.0.7 released  "})
}
