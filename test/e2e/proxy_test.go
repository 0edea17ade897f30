package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/edgelb/edgelb/test/lab"
)

// One node takes each proxy in turn, with the same Services and the same packets.
func TestServiceProxy(t *testing.T) {
	t.Parallel()
	s := newProxyScene(t)
	for _, p := range serviceProxies {
		t.Run(p.String(), func(t *testing.T) {
			for _, flags := range []proxyFlags{byClusterCIDR, byPodCIDR, masqueradeAll} {
				t.Run(flags.String(), func(t *testing.T) {
					s.start(t, p, flags)
					s.checkRows(t, p, flags)
					if flags == byClusterCIDR {
						s.checkChanges(t, p)
					}
				})
			}
			s.clear(t, p)
		})
	}
	t.Run("agent", s.checkAgent)
}

// proxyRow is some packets and what must become of them.
type proxyRow struct {
	name     string
	flags    proxyFlags
	from     proxySource
	to       proxyTarget
	protocol lab.Protocol
	want     proxyOutcome
	// kubeProxy marks a deliberate difference, by kube-proxy's mode.
	kubeProxy differs
}

type differs map[string]proxyOutcome

type proxySource int

const (
	fromPod    proxySource = iota // on the proxy's node, and of no Service
	fromOwnPod                    // the Service's first pod
	fromFarPod                    // on another node, which routes Services to the proxy's
	fromNode
	fromClient
	fromSecondClient
)

// proxyTarget finds a destination in the family of like. It may find none.
type proxyTarget struct {
	service string
	find    func(s *proxyScene, like netip.Addr, protocol lab.Protocol) netip.AddrPort
}

func serviceAddress(service string, addresses func(*lab.Service) []string) proxyTarget {
	return proxyTarget{service, func(s *proxyScene, like netip.Addr, _ lab.Protocol) netip.AddrPort {
		for _, text := range addresses(s.services[service]) {
			if address := netip.MustParseAddr(text); address.Is4() == like.Is4() {
				return lab.At(address, uint16(s.services[service].Object.Spec.Ports[0].Port))
			}
		}
		panic(service + " has no address like " + like.String())
	}}
}

func clusterIP(service string) proxyTarget {
	return serviceAddress(service, func(s *lab.Service) []string { return s.Object.Spec.ClusterIPs })
}

func externalIP(service string) proxyTarget {
	return serviceAddress(service, func(s *lab.Service) []string { return s.Object.Spec.ExternalIPs })
}

func balancerIP(service string) proxyTarget {
	return serviceAddress(service, func(s *lab.Service) (addresses []string) {
		for _, ingress := range s.Object.Status.LoadBalancer.Ingress {
			addresses = append(addresses, ingress.IP)
		}
		return addresses
	})
}

func nodePort(service string) proxyTarget {
	return proxyTarget{service, func(s *proxyScene, like netip.Addr, protocol lab.Protocol) netip.AddrPort {
		for _, port := range s.services[service].Object.Spec.Ports {
			if strings.EqualFold(string(port.Protocol), string(protocol)) {
				return lab.At(s.node.Like(like), uint16(port.NodePort))
			}
		}
		panic(service + " has no port for " + string(protocol))
	}}
}

// The API server keeps the start of a range for addresses that are asked for by name.
var unusedClusterIP = proxyTarget{"web", func(_ *proxyScene, like netip.Addr, _ lab.Protocol) netip.AddrPort {
	return lab.At(lab.Addrs{V4: lab.ServiceCIDRV4.Addr(), V6: lab.ServiceCIDRV6.Addr()}.Like(like).Next().Next(), 80)
}}

func (target proxyTarget) port(port uint16) proxyTarget {
	return proxyTarget{target.service, func(s *proxyScene, like netip.Addr, protocol lab.Protocol) netip.AddrPort {
		return lab.At(target.find(s, like, protocol).Addr(), port)
	}}
}

func (target proxyTarget) on(addresses func(node *lab.Host) lab.Addrs) proxyTarget {
	return proxyTarget{target.service, func(s *proxyScene, like netip.Addr, protocol lab.Protocol) netip.AddrPort {
		return lab.At(addresses(s.node).Like(like), target.find(s, like, protocol).Port())
	}}
}

var podGateway = (*lab.Host).PodGateway

func localhost(*lab.Host) lab.Addrs { return lab.Addrs{V4: netip.MustParseAddr("127.0.0.1")} }

// proxyOutcome is either the pods that answer and the source that they see, or a verdict.
type proxyOutcome struct {
	near, far               bool
	ownSource, nodeIsSource bool
	verdict                 string
}

var (
	nearPod  = proxyOutcome{near: true} // on the proxy's node
	farPod   = proxyOutcome{far: true}
	bothPods = proxyOutcome{near: true, far: true}

	refused      = proxyOutcome{verdict: "refused"}
	dropped      = proxyOutcome{verdict: "dropped"}
	untouched    = proxyOutcome{verdict: "answered by the address's own host"}
	sentToRouter = proxyOutcome{verdict: "sent to the router, which has no use for it"}
)

func (o proxyOutcome) kept() proxyOutcome        { o.ownSource = true; return o }
func (o proxyOutcome) masqueraded() proxyOutcome { o.nodeIsSource = true; return o }

// checkRows waits for the rows that need rules to be answered. Only then are
// the others tried, and once, since a proxy that is still starting passes some.
func (s *proxyScene) checkRows(t *testing.T, p serviceProxy, flags proxyFlags) {
	for _, answered := range []bool{true, false} {
		var running sync.WaitGroup
		for _, row := range proxyRows {
			if want, marked := row.kubeProxy[p.mode]; marked && p.kubeProxy {
				row.want = want
			}
			if row.flags != flags || (row.want.verdict == "") != answered {
				continue
			}
			check := func() error { return errors.Join(s.try(row, s.node.V4), s.try(row, s.node.V6)) }
			if answered {
				t.Run(row.name, func(t *testing.T) { lab.Within(t, lab.Patience/4, "the row holds", check) })
				continue
			}
			running.Go(func() {
				t.Run(row.name, func(t *testing.T) {
					if err := check(); err != nil {
						t.Error(err)
					}
				})
			})
		}
		running.Wait()
	}
}

func (s *proxyScene) try(row proxyRow, like netip.Addr) error {
	protocol, pods := cmp.Or(row.protocol, lab.TCP), s.services[row.to.service].Pods()
	sender := map[proxySource]*lab.Host{
		fromPod: s.pod.Host, fromOwnPod: pods[0].Host, fromFarPod: s.farPod.Host,
		fromNode: s.node, fromClient: s.Client, fromSecondClient: s.Client,
	}[row.from]
	// With 24 requests, one of two pods goes unseen once in eight million tries.
	requests := lab.Requests{To: row.to.find(s, like, protocol), Protocol: protocol, Count: 24, Parallel: 24, Timeout: 2 * time.Second}
	source := sender.Like(like)
	if row.from == fromSecondClient {
		source = lab.SecondClient.Like(like)
		requests.From = source
	}
	if !requests.To.IsValid() {
		return nil
	}

	var err error
	if row.want.verdict == "" {
		err = s.judgePods(sender.Send(requests), row.want, pods, source)
	} else {
		// The kernel sends ICMP errors from one budget for the whole node.
		requests.Count, requests.Timeout = 1, lab.Patience/4
		if row.want == dropped {
			requests.Timeout = 700 * time.Millisecond
		}
		err = s.judgeVerdict(sender.Send(requests)[0], row.want)
	}
	if err != nil {
		return fmt.Errorf("%s to %s: %w", source, requests.To, err)
	}
	return nil
}

func (s *proxyScene) judgePods(replies lab.Replies, want proxyOutcome, pods []*lab.Pod, source netip.Addr) error {
	pods = slices.DeleteFunc(pods, func(pod *lab.Pod) bool {
		return pod.Node == s.node && !want.near || pod.Node != s.node && !want.far
	})
	if err := replies.Reached(pods...); err != nil {
		return err
	}
	nodeAddresses := []netip.Addr{s.node.PodGateway().Like(source), s.node.OverlayAddrs().Like(source)}
	for _, reply := range replies {
		switch {
		case want.ownSource && reply.Client != source:
			return fmt.Errorf("%s saw %s, want the sender", reply.Pod, reply.Client)
		case want.nodeIsSource && !slices.Contains(nodeAddresses, reply.Client):
			return fmt.Errorf("%s saw %s, want one of %v", reply.Pod, reply.Client, nodeAddresses)
		}
	}
	return nil
}

func (s *proxyScene) judgeVerdict(reply lab.Reply, want proxyOutcome) error {
	var got proxyOutcome
	switch {
	case reply.Refused():
		got = refused
	case reply.TimedOut():
		got = dropped
	case errors.Is(reply.Err, syscall.EHOSTUNREACH), errors.Is(reply.Err, syscall.ENETUNREACH):
		got = sentToRouter
	case reply.Pod == s.Client.Name:
		got = untouched
	}
	if got != want {
		return fmt.Errorf("got %+v, want it %s", reply, want.verdict)
	}
	return nil
}
