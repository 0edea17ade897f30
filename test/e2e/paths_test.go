package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgelb/edgelb/test/lab"
)

// A dataPath is one way for packets to cross the cluster.
type dataPath struct {
	name    string
	options lab.Options
}

var (
	nftablesPath = dataPath{"nftables", lab.Options{}}
	iptablesPath = dataPath{"iptables", lab.Options{Dataplane: lab.IPTables}}
	nativePath   = dataPath{"native", lab.Options{SharedLink: true, AgentArgs: []string{"--transport=native"}}}
	// mixedIPv6Path has both back ends in both roles, and a tunnel over IPv6.
	mixedIPv6Path = dataPath{"mixed-ipv6", lab.Options{IPv6Only: true, Dataplanes: map[string]string{"edge2": lab.IPTables, "worker1": lab.IPTables}}}
)

// A labCase is a test that shares its lab, and leaves it as it found it.
type labCase struct {
	name string
	run  func(*testing.T, *lab.Lab)
}

// runOnPaths runs the cases in turn, in one lab for each path.
func runOnPaths(t *testing.T, cases []labCase, paths ...dataPath) {
	for _, path := range paths {
		t.Run(path.name, func(t *testing.T) {
			t.Parallel()
			path.options.Extra = []string{lab.Stranger, lab.Outside}
			l := lab.Start(t, path.options)
			for _, c := range cases {
				t.Run(c.name, func(t *testing.T) { c.run(t, l) })
			}
		})
	}
}

// quietFor is how long a request that should get no answer waits for one.
const quietFor = 300 * time.Millisecond

var twoAndOne = lab.Placement{"worker1": 2, "worker2": 1}

// exposePods starts pods in every family of the lab, and exposes them.
func exposePods(t *testing.T, l *lab.Lab, name string, placement lab.Placement, spec ...string) (*lab.Service, lab.Addrs) {
	t.Helper()
	service := l.Pods(t, name, placement, lab.DualStack)
	return service, exposeService(t, l, service, spec...)
}

// exposeService returns when all of the service's pods answer on port 80.
func exposeService(t *testing.T, l *lab.Lab, service *lab.Service, spec ...string) lab.Addrs {
	t.Helper()
	addrs := l.Expose(t, service.Object.Name, spec...)
	awaitOnly(t, l, addrs, service.Pods()...)
	return addrs
}

// awaitOnly waits until the client reaches these pods and no other, in every family.
func awaitOnly(t *testing.T, l *lab.Lab, addrs lab.Addrs, pods ...*lab.Pod) {
	t.Helper()
	for _, addr := range addrs.All() {
		l.Client.AwaitPods(t, lab.At(addr, 80), pods...)
	}
}

// awaitEachPod waits until every pod has answered, for Ready speaks of the edges
// alone. It asks slowly and from a host of its own, so it uses up no client's limits.
func awaitEachPod(t *testing.T, l *lab.Lab, addrs lab.Addrs, protocol lab.Protocol, port uint16, pods ...*lab.Pod) {
	t.Helper()
	for _, addr := range addrs.All() {
		var answers lab.Replies
		lab.Eventually(t, "every pod answers at "+addr.String(), func() error {
			replies := l.Host(lab.Outside).Send(lab.Requests{To: lab.At(addr, port), Protocol: protocol, Count: 3, Timeout: quietFor})
			answers = append(answers, slices.DeleteFunc(replies, func(r lab.Reply) bool { return r.Err != nil })...)
			return answers.Reached(pods...)
		})
	}
}

// awaitClientAddress waits until every pod sees the client's own address, in every family.
func awaitClientAddress(t *testing.T, l *lab.Lab, addrs lab.Addrs) {
	t.Helper()
	for _, addr := range addrs.All() {
		lab.Within(t, 20*time.Second, "pods see the client at "+addr.String(), func() error {
			replies := l.Client.Send(lab.Requests{To: lab.At(addr, 80), Count: 100, Parallel: 100, Timeout: time.Second})
			if seen := replies.ByClient(); seen[l.Client.Like(addr)] != len(replies) {
				return fmt.Errorf("they saw %v, and %d requests failed", seen, len(replies.Failed()))
			}
			return nil
		})
	}
}

// firewallOf returns a node's rules as the operator of either back end would list them.
func firewallOf(t *testing.T, node *lab.Host) string {
	t.Helper()
	return node.Run(t, "sh", "-c", "nft list ruleset && iptables-save && ip6tables-save")
}

// withTable gives each host an inet table of another owner's, until the test ends.
func withTable(t *testing.T, hosts []*lab.Host, name, body string) {
	t.Helper()
	for _, host := range hosts {
		host.NFT(t, fmt.Sprintf("table inet %s {\n%s\n}", name, body))
		t.Cleanup(func() { host.NFT(t, "delete table inet "+name) })
	}
}

// yamlList returns the addresses or ranges as a YAML list.
func yamlList[T netip.Addr | netip.Prefix](items ...T) string {
	var quoted []string
	for _, item := range items {
		quoted = append(quoted, fmt.Sprintf(`"%s"`, item))
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}
