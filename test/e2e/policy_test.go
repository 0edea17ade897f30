package e2e

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/edgelb/edgelb/test/lab"
)

// editFilter changes every node's filter tables at one stroke. STRANGER stands for that host's address.
func editFilter(t *testing.T, l *lab.Lab, lines ...string) {
	t.Helper()
	stranger := l.Host(lab.Stranger)
	for _, node := range l.Nodes() {
		for tool, addr := range map[string]netip.Addr{"iptables-restore": stranger.V4, "ip6tables-restore": stranger.V6} {
			script := strings.ReplaceAll(strings.Join(lines, "\n"), "STRANGER", addr.String())
			node.Feed(t, "*filter\n"+script+"\nCOMMIT\n", tool, "--noflush", "--wait")
		}
	}
}

// withPolicy forbids the stranger to reach pods, in a chain at the end of FORWARD that accepts pods' other traffic.
func withPolicy(t *testing.T, l *lab.Lab, chain string) {
	t.Helper()
	editFilter(t, l, ":"+chain+" - [0:0]", "-A FORWARD -j "+chain, "-A "+chain+" -m conntrack --ctstate ESTABLISHED -j ACCEPT",
		"-A "+chain+" -o pod+ -s STRANGER -j DROP", "-A "+chain+" -o pod+ -j ACCEPT", "-A "+chain+" -i pod+ -j ACCEPT")
	t.Cleanup(func() { editFilter(t, l, ":FORWARD ACCEPT [0:0]", "-D FORWARD -j "+chain, "-F "+chain, "-X "+chain) })
}

func turnsAwayTheStranger(t *testing.T, l *lab.Lab, services ...lab.Addrs) {
	t.Helper()
	for _, addrs := range services {
		for _, addr := range addrs.All() {
			l.Host(lab.Stranger).Send(lab.Requests{To: lab.At(addr, 80), Count: 40, Parallel: 40, Timeout: quietFor}).NoneAnswered(t)
		}
	}
}

// exposeWithClients gives a service in each mode of the lab's back end in which pods see the client.
func exposeWithClients(t *testing.T, l *lab.Lab, name string) (services []lab.Addrs) {
	_, addrs := exposePods(t, l, name, onEdgeAndWorkers)
	if l.Options.Dataplane == lab.IPTables {
		return []lab.Addrs{addrs}
	}
	_, direct := exposePods(t, l, name+"-direct", onEdgeAndWorkers, "mode: Direct")
	return []lab.Addrs{addrs, direct}
}

// With chainInsertMode: Append, Felix keeps moving its jump to the end.
func obeysAppendedPolicy(t *testing.T, l *lab.Lab) {
	services := exposeWithClients(t, l, "guarded")
	hidden, hiddenAddrs := exposePods(t, l, "guarded-hidden", oneOnEachWorker, "mode: Masquerade")
	for _, addrs := range services {
		l.Host(lab.Stranger).Get(addrs.Port(80), 10).AllAnswered(t) // the control
	}
	withPolicy(t, l, "cali-FORWARD")

	for _, policy := range []string{"ACCEPT", "DROP"} {
		editFilter(t, l, ":FORWARD "+policy+" [0:0]")
		for range 2 {
			for _, addrs := range services {
				awaitClientAddress(t, l, addrs)
			}
			awaitEachPod(t, l, hiddenAddrs, lab.TCP, 80, hidden.Pods()...)
			editFilter(t, l, "-D FORWARD -j cali-FORWARD", "-A FORWARD -j cali-FORWARD")
			turnsAwayTheStranger(t, l, services...)
		}
	}
}

// The rules are those of ufw with DEFAULT_FORWARD_POLICY=REJECT, and one of its user's.
func passesClosingReject(t *testing.T, l *lab.Lab) {
	services := exposeWithClients(t, l, "fenced")
	pods := l.Pods(t, "fenced", onEdgeAndWorkers).Pods()
	rules := []string{"FORWARD -s STRANGER -j DROP", "FORWARD -j closing", "FORWARD -j tracking", "closing -j REJECT"}
	each := func(command string) (lines []string) {
		for _, rule := range rules {
			lines = append(lines, command+rule)
		}
		return lines
	}
	editFilter(t, l, append([]string{":closing - [0:0]", ":tracking - [0:0]"}, each("-A ")...)...)
	t.Cleanup(func() { editFilter(t, l, append(each("-D "), "-X closing", "-X tracking")...) })

	for _, addrs := range services {
		awaitClientAddress(t, l, addrs)
	}

	turnsAwayTheStranger(t, l, services...)
	pods[1].Send(lab.Requests{To: pods[2].Port(lab.PodPort), Timeout: quietFor}).NoneAnswered(t)
}

func obeysPolicyBehindSYNProxy(t *testing.T, l *lab.Lab) {
	withPolicy(t, l, "policy")
	for i, placement := range []lab.Placement{{"edge1": 1, "worker1": 1}, {"edge1": 1}} {
		name := fmt.Sprint("proxied-own", i)
		_, addrs := exposePods(t, l, name, placement, "limits: {synProxy: true}")
		awaitClientAddress(t, l, addrs)

		turnsAwayTheStranger(t, l, addrs)

		lab.Within(t, 20*time.Second, "the service says why", func() error {
			status, err := l.Kubectl("", "get", "edgeservice", name, "--output=jsonpath={.status}")
			if err == nil && !strings.Contains(status, "would pass network policy unchecked") {
				err = fmt.Errorf("its status is %s", status)
			}
			return err
		})
		l.AwaitCondition(t, "EdgeService", name, "Ready", metav1.ConditionTrue, "")
	}
}

// An edge holds a copy of each flow to its own pods, and a policy takes an established entry on trust.
func obeysPolicyForCopiedFlows(t *testing.T, l *lab.Lab) {
	service, addrs := exposePods(t, l, "copied", lab.Placement{"edge1": 1})
	pod := service.Pods()[0]
	withPolicy(t, l, "policy")
	var sockets []net.Conn
	for _, addr := range addrs.All() {
		for range 24 { // so that some take the other edge
			conn := l.Host(lab.Stranger).Dial(t, "udp", lab.At(addr, 80))
			sockets = append(sockets, conn)
			_, _ = conn.Write([]byte("first\n"))
		}
	}
	for _, addr := range addrs.All() {
		lab.Eventually(t, "the pod's edge has copied the other's flows, or has had them removed", func() error {
			flows := func(edge string) int {
				return strings.Count(strings.Join(l.Host(edge).Conntrack(t, addr), ""), "src="+l.Host(lab.Stranger).Like(addr).String()+" ")
			}
			if copies, originals := flows("edge1"), flows("edge2"); copies < originals {
				return fmt.Errorf("it has %d of %d", copies, originals)
			}
			return nil
		})
	}

	before := pod.Requests()
	var senders sync.WaitGroup
	for _, conn := range sockets {
		senders.Go(func() { lab.Exchange(conn, quietFor) })
	}
	senders.Wait()

	if got := pod.Requests() - before; got > 0 {
		t.Errorf("%d forbidden datagrams reached the pod", got)
	}
}
