package operator

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/test/lab"
)

const webPorts = "80/TCP,25/TCP"

func (c cluster) testEarlyResources(t *testing.T) {
	n := tenant{cluster: c, T: t, name: "early"}
	c.Apply(t, "{apiVersion: v1, kind: Namespace, metadata: {name: early}}")
	n.edgeService("first")
	if generation := n.status("first").ObservedGeneration; generation != -1 {
		t.Errorf("a new object has observedGeneration %d", generation)
	}
	c.Operator.Start(t)
	n.await("first", "Ready", no, "there is no Service web in namespace early")
	n.service("web", "", "ports: [{port: 80}]")
	n.await("first", "Ready", no, "no EdgePool assigns IPv4 addresses to namespace early")
	n.pool("10.1.0.1")
	n.holds("first", "10.1.0.1", "80/TCP")
	c.awaitEvent(t, "early", "first", "NoPool")
	c.awaitEvent(t, "early", "first", "Allocated")
}

func (c cluster) testRefusals(t *testing.T) {
	n := c.tenant(t, "refusals", "10.2.0.1-10.2.0.4")
	c.node(t, "occupant", false)
	var node corev1.Node
	c.updateStatus(t, "occupant", &node, func() {
		node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeExternalIP, Address: "10.2.0.1"}}
	})
	n.service("external", "", "ports: [{port: 80}], externalIPs: [10.2.0.2]")
	n.service("foreign", "", "ports: [{port: 80}], type: LoadBalancer, loadBalancerClass: example.com/other")
	n.leaveAddress("foreign", "10.2.0.3")
	awaitEqual(t, "the pool's use", 3, func() int64 {
		var pool v1alpha1.EdgePool
		c.Get(t, n.name, &pool)
		return pool.Status.Used
	})
	n.edgeService("good")
	n.holds("good", "10.2.0.4", webPorts)

	for spec, want := range map[string]string{
		"addresses: [10.2.0.1]":       "AddressTaken: 10.2.0.1 belongs to Node occupant",
		"addresses: [10.2.0.2]":       "belongs to Service refusals/external",
		"addresses: [10.2.0.3]":       "belongs to Service refusals/foreign",
		"addresses: [10.2.0.4]":       "held by EdgeService refusals/good",
		"addresses: [192.0.2.1]":      "AddressNotInPool",
		"addresses: ['fd00::1']":      "lacks that family",
		"pool: missing":               "PoolNotFound",
		"pool: early":                 "PoolNotAllowed",
		"ipFamilies: [IPv6]":          "no EdgePool assigns IPv6",
		"backends: [{service: none}]": "ServiceNotFound",
	} {
		n.edgeService("bad", spec)
		n.await("bad", "Ready", no, want)
	}
	n.edgeService("bad", "ports: [{port: 80, servicePort: https}]")
	n.await("bad", "Ready", no, "PoolExhausted: no IPv4 address is free in EdgePool refusals")
	c.AwaitCondition(t, "EdgePool", n.name, "Degraded", yes, "no address is left")
	for _, want := range []string{`edgelb_pool_addresses{pool="refusals"} 4`, `edgelb_pool_addresses_used{pool="refusals"} 4`, "edgelb_operator_leader 1"} {
		if _, metrics, err := c.Control.Fetch("http://127.0.0.1:8482/metrics"); !strings.Contains(metrics, want) {
			t.Errorf("the metrics lack %s (%v)", want, err)
		}
	}

	c.deleteNode(t, "occupant")
	n.holds("bad", "10.2.0.1", "80/TCP")
	n.await("bad", "Ready", no, "PortNotFound: Service web has no TCP port https")
	n.holds("good", "10.2.0.4", webPorts)
}

func (c cluster) testSharing(t *testing.T) {
	n := c.tenant(t, "sharing", "10.3.0.1-10.3.0.9")
	n.edgeService("mail", "sharingKey: k", "ports: [{port: 25}]")
	n.holds("mail", "10.3.0.1", "25/TCP")
	n.edgeService("range", "sharingKey: k", "ports: [{port: 20, endPort: 30}]")
	n.await("range", "Ready", no, "PortConflict: port 20-30/TCP on 10.3.0.1 overlaps 25/TCP of EdgeService sharing/mail")
	n.edgeService("range", "sharingKey: k", "ports: [{port: 10, endPort: 20}]")
	n.holds("range", "10.3.0.1", "10-20/TCP")

	n.edgeService("range", "sharingKey: k", "ports: [{port: 10, endPort: 30}]")
	n.await("range", "Allocated", no, "PortConflict")
	n.holds("range", "10.3.0.1", "10-20/TCP")
	n.await("mail", "Allocated", yes, "")

	n.service("balancer", "edgelb.io/sharing-key: k", "type: LoadBalancer, ports: [{port: 443}]")
	n.balances("balancer", "10.3.0.1")
	c.Delete(t, "EdgeService", "sharing/mail")
	n.holds("range", "10.3.0.1", "10-30/TCP")
}

func (c cluster) testEdits(t *testing.T) {
	for name, test := range map[string]func(*testing.T){
		"pinned sharers change their key": func(t *testing.T) {
			c.tenant(t, "pinned-keys", "10.40.0.1-10.40.0.2").changeKeys("10.40.0.1", "addresses: [10.40.0.1]")
		},
		"other sharers change their key": func(t *testing.T) {
			c.tenant(t, "keys", "10.41.0.1-10.41.0.2").changeKeys("10.41.0.1")
		},
		"status follows ipFamilies": func(t *testing.T) {
			n := c.tenant(t, "families", "10.42.0.1, 'fd00:42::1'")
			n.service("dual", "edgelb.io/addresses: 10.42.0.1", ours+"ports: [{port: 80}], ipFamilyPolicy: PreferDualStack, ipFamilies: [IPv6, IPv4]")
			n.balances("dual", "fd00:42::1", "10.42.0.1")
		},
		"pool entries with spaces": func(t *testing.T) {
			n := c.tenant(t, "spaces", "'10.43.0.1 - 10.43.0.1', ' 10.43.0.2/32'")
			for _, address := range []string{"10.43.0.1", "10.43.0.2"} {
				n.edgeService(address)
				n.holds(address, address, webPorts)
			}
		},
		"a pool of one address that ends in 255": func(t *testing.T) {
			n := c.tenant(t, "alone", "10.44.0.255/32")
			n.edgeService("web")
			n.holds("web", "10.44.0.255", webPorts)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

// changeKeys gives two sharers a new key, one after the other. Both must end on their address.
func (n tenant) changeKeys(address string, spec ...string) {
	set := func(name, key string) {
		n.edgeService(name, append([]string{"sharingKey: " + key, "ports: [{port: " + name[1:] + "}]"}, spec...)...)
	}
	for _, name := range []string{"p25", "p80"} {
		set(name, "old")
		n.await(name, "Allocated", yes, "holds "+address)
	}
	set("p25", "new")
	n.await("p25", "Allocated", no, "give it the new key too")
	set("p80", "new")
	for _, name := range []string{"p25", "p80"} {
		n.await(name, "Allocated", yes, "holds "+address)
	}
}

func (c cluster) testPoolChanges(t *testing.T) {
	n := c.tenant(t, "changes", "10.4.0.1-10.4.0.2")
	n.edgeService("web", "pool: changes")
	n.holds("web", "10.4.0.1", webPorts)

	c.Apply(t, "{kind: EdgePool, metadata: {name: changes-too}, spec: {addresses: [10.4.0.2-10.4.0.3], autoAssign: false}}")
	c.AwaitCondition(t, "EdgePool", "changes-too", "Ready", no, "PoolOverlap: 10.4.0.2-10.4.0.2 is also in the older EdgePool changes")
	c.AwaitCondition(t, "EdgePool", "changes", "Ready", yes, "")

	n.pool("10.4.0.9, 'fd00::9-fd00::1'")
	c.AwaitCondition(t, "EdgePool", "changes", "Ready", no, "ends before it starts")
	c.AwaitCondition(t, "EdgePool", "changes", "Degraded", yes, "services keep 10.4.0.1")
	c.AwaitCondition(t, "EdgePool", "changes-too", "Ready", yes, "")
	n.await("web", "Degraded", yes, "EdgePool changes no longer has 10.4.0.1")
	n.pool("10.4.0.9", "nodeSelector: {matchExpressions: [{key: a, operator: Near}]}")
	c.AwaitCondition(t, "EdgePool", "changes", "Ready", no, "InvalidSpec: spec.nodeSelector")

	c.Delete(t, "EdgePool", "changes")
	n.await("web", "Degraded", yes, "announced as a host route to every peer")
	n.await("web", "Allocated", yes, "10.4.0.1")

	n.edgeService("web", "pool: changes-too")
	n.holds("web", "10.4.0.2", webPorts)
	if degraded := meta.FindStatusCondition(n.status("web").Conditions, "Degraded"); degraded != nil {
		t.Errorf("still degraded: %v", degraded)
	}
}

func (n tenant) balancer(name string) *corev1.Service {
	n.Helper()
	var service corev1.Service
	n.Get(n, n.name+"/"+name, &service)
	return &service
}

// balances waits until a Service's status has just these addresses.
func (n tenant) balances(name string, addresses ...string) {
	n.Helper()
	awaitEqual(n.T, name+"'s addresses", strings.Join(addresses, " "), func() string {
		var got []string
		for _, ingress := range n.balancer(name).Status.LoadBalancer.Ingress {
			got = append(got, ingress.IP)
		}
		return strings.Join(got, " ")
	})
}

func (n tenant) awaitBalancer(name, condition string, status metav1.ConditionStatus, text string) {
	n.Helper()
	lab.Eventually(n, fmt.Sprintf("Service %s has %s=%s %s", name, condition, status, text), func() error {
		found := meta.FindStatusCondition(n.balancer(name).Status.Conditions, v1alpha1.ServiceConditionPrefix+condition)
		if found == nil || found.Status != status || !strings.Contains(found.Reason+": "+found.Message, text) {
			return fmt.Errorf("it is %v", found)
		}
		return nil
	})
}

// leaveAddress plays another load balancer's controller.
func (n tenant) leaveAddress(name, address string) {
	n.Helper()
	var service corev1.Service
	n.updateStatus(n.T, n.name+"/"+name, &service, func() {
		service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: address}}
	})
}

func (c cluster) testLoadBalancers(t *testing.T) {
	const ours = ours + "ports: [{port: 80}], "
	n := c.tenant(t, "balancers", "10.5.0.1-10.5.0.9, 'fd00:5::1'")
	n.service("theirs", "", "type: LoadBalancer, loadBalancerClass: example.com/other, ports: [{port: 80}]")
	n.service("dual", "", ours+"ipFamilyPolicy: RequireDualStack")
	n.balances("dual", "10.5.0.1", "fd00:5::1")
	n.awaitBalancer("dual", "Ready", no, "NoEndpoints")
	if mode := n.balancer("dual").Status.LoadBalancer.Ingress[0].IPMode; *mode != corev1.LoadBalancerIPModeVIP {
		t.Errorf("ipMode is %s", *mode)
	}

	n.service("field", "", ours+"loadBalancerIP: 10.5.0.5")
	n.balances("field", "10.5.0.5")
	n.service("annotated", "metallb.universe.tf/loadBalancerIPs: 10.5.0.6", ours)
	n.balances("annotated", "10.5.0.6")
	n.service("annotated", "metallb.universe.tf/loadBalancerIPs: 10.5.0.600", ours)
	n.awaitBalancer("annotated", "Ready", no, `InvalidSpec: annotation metallb.universe.tf/loadBalancerIPs: "10.5.0.600"`)
	n.balances("annotated", "10.5.0.6")
	c.awaitEvent(t, n.name, "annotated", "InvalidSpec")

	n.service("second", "", ours+"ipFamilyPolicy: PreferDualStack")
	n.awaitBalancer("second", "Degraded", yes, "no IPv6 address is free")
	first := n.balancer("second").Status.LoadBalancer.Ingress[0].IP
	n.service("dual", "", "type: ClusterIP, ports: [{port: 80}], ipFamilyPolicy: RequireDualStack")
	n.balances("second", first, "fd00:5::1")
	awaitEqual(t, "the count of conditions left", 0, func() int { return len(n.balancer("dual").Status.Conditions) })

	if theirs := n.balancer("theirs"); len(theirs.Status.LoadBalancer.Ingress)+len(theirs.Status.Conditions) != 0 {
		t.Errorf("a Service of another class was written to: %+v", theirs.Status)
	}
	if finalizers := n.balancer("second").Finalizers; finalizers != nil {
		t.Errorf("finalizers: %v", finalizers)
	}
}

func (c cluster) testAdoption(t *testing.T) {
	n := c.tenant(t, "adoption", "'fd00:6::1'")
	for i, name := range []string{"a", "b"} {
		n.service(name, "metallb.io/allow-shared-ip: k", fmt.Sprintf("type: LoadBalancer, ports: [{port: %d}]", 80+i))
		n.leaveAddress(name, "10.6.0.7")
		n.awaitBalancer(name, "Ready", no, "AddressNotInPool: 10.6.0.7")
	}
	n.service("stray", "", "type: LoadBalancer, ports: [{port: 80}]")
	n.leaveAddress("stray", "192.0.2.77")
	n.awaitBalancer("stray", "Ready", no, "AddressNotInPool: 192.0.2.77")

	n.pool("10.6.0.0/24")
	for _, name := range []string{"a", "b"} {
		n.awaitBalancer(name, "Accepted", yes, "")
		n.balances(name, "10.6.0.7")
	}
	n.balances("stray", "192.0.2.77")
	n.service("stray", "edgelb.io/addresses: 10.6.0.8", "type: LoadBalancer, ports: [{port: 80}]")
	n.balances("stray", "10.6.0.8", "192.0.2.77")
	n.awaitBalancer("stray", "Degraded", yes, "another controller left 192.0.2.77")
}
