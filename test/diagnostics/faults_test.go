package diagnostics

import (
	"errors"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/test/lab"
)

const firstBroken = "First broken link: "

// awaitLoss proves that a fault is one: requests to the address fail.
func (s site) awaitLoss(t *testing.T, address lab.Addrs) {
	t.Helper()
	lab.Eventually(t, "traffic is lost", func() error {
		if replies := s.Client.Send(lab.Requests{To: address.Port(80), Count: 4, Timeout: 200 * time.Millisecond}); len(replies.Failed()) < len(replies) {
			return errors.New("a pod answers")
		}
		return nil
	})
}

func (s site) testFaults(t *testing.T) {
	worker1, worker2, worker3 := s.Host("worker1"), s.Host("worker2"), s.Host("worker3")
	exposeOn := func(name string, node *lab.Host) lab.Addrs {
		s.Pods(t, name, lab.Placement{node.Name: 1})
		address := s.Expose(t, name)
		s.Client.Get(address.Port(80), 4).AllAnswered(t)
		return address
	}
	sound, diverted, unrouted := exposeOn("sound", worker1), exposeOn("diverted", worker2), exposeOn("unrouted", worker3)

	// Agents look at their hosts only now and then, so these faults are made first and looked for later.
	worker2.IP(t, "rule add priority 50 from "+worker2.PodCIDRs()[0].String()+" lookup main")
	worker2.NFT(t, "table inet vpn { chain tag { type filter hook output priority 0; udp dport 51820 meta mark set meta mark | 0x20; }; }")
	worker3.Sysctl(t, "net.ipv4.conf.all.forwarding=0")
	s.Router.IP(t, "link set worker3 mtu 1400")

	sideBySide(t, "in a service", s.serviceFaults())
	sideBySide(t, "on a host", map[string]func(*testing.T){
		"a policy rule diverts replies": func(t *testing.T) {
			s.awaitLoss(t, diverted)
			s.await(t, "explain diverted", 1, firstBroken+"node worker2 cause: the ip rule with priority 50, for table 254, comes before edgelb's", "give it a priority above 90")
		},
		"mark bits clash": func(t *testing.T) {
			s.await(t, "doctor worker2", 1, `chain "tag" of inet table "vpn" sets packet mark bits 0x20`, "--mark-mask=0xfc0 --masquerade-bit=12 --owner-bit=13")
		},
		"forwarding is off": func(t *testing.T) {
			s.awaitLoss(t, unrouted)
			s.await(t, "explain unrouted", 1, firstBroken+"node worker3 cause: IPv4 forwarding is off fix: set net.ipv4.conf.all.forwarding=1")
		},
		"a link has a smaller MTU": func(t *testing.T) {
			s.await(t, "doctor", 1, "node worker3 cause: packets of 1500 bytes, the uplink's MTU, are lost between here and edge1, edge2")
		},
		"other services are not blamed": func(t *testing.T) { s.await(t, "explain sound", 0, "No link is broken.") },
	})

	t.Run("a firewall blocks the tunnel", func(t *testing.T) {
		s.Pods(t, "around", lab.Placement{"worker1": 1, "edge1": 1})
		s.Expose(t, "around")
		worker1.NFT(t, "table inet wall { chain in { type filter hook input priority 0; udp dport 8479 drop; }; }")
		defer worker1.NFT(t, "delete table inet wall")
		s.awaitLoss(t, sound)
		s.await(t, "explain sound", 1, firstBroken+"tunnel, at worker1 cause: no probe crosses the tunnel to edge1, edge2", "let UDP port 8479")
		s.await(t, "explain around", 0, "edge1 100%", "worker1 0%", "its node answers no probe", "Warning: tunnel, at worker1")
	})
	t.Run("a router expects another AS", func(t *testing.T) {
		edge1 := s.Host("edge1")
		address := s.exposeOnEdge1(t, "lonely", "backends: [{service: sound}]")
		for _, gateway := range edge1.Gateway.All() {
			var peer v1alpha1.EdgePeer
			s.Update(t, lab.PeerName(edge1, gateway), &peer, func() { peer.Spec.LocalASN = 65099 })
		}
		s.awaitLoss(t, address)
		s.await(t, "explain lonely", 1, firstBroken+"router, at edge1", "the router does not expect AS 65099", "fix: check the EdgePeer's localASN")
		s.await(t, "explain sound", 0, "──✗ edge1 does not announce: no BGP session is up", "Warning: router, at edge1")
		s.await(t, "status", 1, s.withID(t, "edge1")+" Ready 0/2", "does not expect AS 65099", "default/lonely EdgeService NoSession")
	})
	t.Run("an agent is dead", func(t *testing.T) {
		s.Host("edge2").Agent.Kill(t)
		s.awaitLoss(t, sound)
		s.await(t, "explain sound", 1, firstBroken+"edge edge2 cause: the agent is not running: nothing listens on its port 8481")
	})
	t.Run("an agent has another tunnel port", func(t *testing.T) {
		worker3.Agent.Args = append(worker3.Agent.Args, "--tunnel-port=9999")
		worker3.Agent.Restart(t)
		s.await(t, "doctor", 1, "node worker3 cause: the agent has --tunnel-port 9999, against 8479 on edge1, worker1, worker2")
	})
	t.Run("the operator is stopped", func(t *testing.T) {
		s.Operator.Stop(t)
		s.ApplyEdgeService(t, "late", "backends: [{service: sound}]")
		s.await(t, "explain late", 1, firstBroken+"operator cause: no operator holds the lease")
	})
}

func (s site) serviceFaults() map[string]func(*testing.T) {
	const toSound = "backends: [{service: sound}]"
	// A row applies an EdgeService, and looks for the first broken link.
	row := func(name, want string, spec ...string) func(*testing.T) {
		return func(t *testing.T) {
			s.ApplyEdgeService(t, name, spec...)
			s.await(t, "explain "+name, 1, firstBroken+want)
		}
	}
	return map[string]func(*testing.T){
		"no such Service": row("typo", "backends cause: there is no Service typo in namespace default fix: create it"),
		"no such port":    row("misport", "backends cause: Service sound has no TCP port 443", toSound, "ports: [{port: 443}]"),
		"no pod on an edge": row("local", "edges edge1, edge2 cause: the service has announceFrom: EdgesWithPods, and no ready pod on the edge",
			toSound, "announceFrom: EdgesWithPods"),
		"no source is allowed": row("closed", "address cause: none of the source ranges is IPv4", toSound, `sourceRanges: ["2001:db8::/32"]`),
		"an address is taken": func(t *testing.T) {
			taken := s.Addresses(t, "sound").V4.String()
			row("second", "address cause: "+taken+" is held by EdgeService default/sound", toSound, "addresses: ["+taken+"]")(t)
		},
		"a pool is not advertised": func(t *testing.T) {
			s.Apply(t, `{kind: EdgePool, metadata: {name: quiet}, spec: {addresses: [192.0.2.128/28], autoAssign: false, advertisements: []}}`)
			row("unheard", "edges edge1, edge2 cause: no advertisement of EdgePool quiet", toSound, "pool: quiet")(t)
			s.awaitLoss(t, s.Addresses(t, "unheard"))
		},
		"a back end refuses the mode": func(t *testing.T) {
			s.Apply(t, `{kind: EdgePool, metadata: {name: iptables}, spec: {addresses: [192.0.2.96/28], autoAssign: false, nodeSelector: {matchLabels: {kubernetes.io/hostname: edge2}}}}`)
			row("refused", "edge edge2 cause: node edge2: iptables cannot pin flows", toSound, "pool: iptables", "mode: Direct")(t)
		},
		"no pod is ready": func(t *testing.T) {
			s.Pods(t, "unready", lab.Placement{"worker1": 1}).Pods()[0].SetState(t, lab.NotReady)
			row("unready", "backends cause: Service unready has no ready endpoint fix: check its selector and its pods")(t)
			s.awaitLoss(t, s.Addresses(t, "unready"))
		},
		"pods fail their health check": func(t *testing.T) {
			pods := s.Pods(t, "sick", lab.Placement{"worker1": 2}).Pods()
			s.Expose(t, "sick", "healthCheck: {type: HTTP, path: /healthz, intervalMilliseconds: 250}")
			pods[0].SetHealth(http.StatusServiceUnavailable)
			s.await(t, "explain sick", 0, "HTTP GET /healthz every 250ms", "0% sick-worker1-0 fails its health check", "100% sick-worker1-1", "Warning: pod")
			pods[1].SetHealth(http.StatusServiceUnavailable)
			s.await(t, "explain sick", 1, firstBroken+"pod, at edge1, edge2 cause: every endpoint fails its health check")
		},
		"a Service has no class": func(t *testing.T) {
			s.Pods(t, "classless", lab.Placement{}, lab.Edit(func(service *corev1.Service) { service.Spec.Type = corev1.ServiceTypeLoadBalancer }))
			s.await(t, "explain classless", 1, firstBroken+"address cause: the Service has no loadBalancerClass", "loadBalancerClass: edgelb.io/edge")
		},
	}
}
