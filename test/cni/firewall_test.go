//go:build cni

package cni

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/edgelb/edgelb/cli/diagnose"
	"github.com/edgelb/edgelb/edge/hostcheck"
	"github.com/edgelb/edgelb/test/lab"
)

// A firewallShell runs a script on a node, with the node's own /etc/firewalld, /etc/ufw and system bus.
type firewallShell func(script string) []string

func newFirewallShell(t *testing.T, l *lab.Lab, node *lab.Host) firewallShell {
	box := sandbox{node: node, root: filepath.Join(l.Dir, node.Name+"-root"), tools: "/usr/sbin:/usr/bin:/sbin:/bin"}
	const settings = "/etc/firewalld /etc/ufw /etc/default"
	node.Run(t, "sh", "-ec", `mkdir -p "$0/run/dbus" "$0/etc"; cp -a `+settings+` "$0/etc"`, box.root)
	return func(script string) []string {
		return append([]string{"sh", "-ec", `for dir in ` + settings + `; do mount -n --bind "$0$dir" $dir; done; exec "$@"`, box.root},
			box.command(daemonCapabilities, "sh", "-ec", script)...)
	}
}

const systemBus = `<busconfig><listen>unix:path=/run/dbus/system_bus_socket</listen><auth>EXTERNAL</auth>
	<policy context="default"><allow user="root"/><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy></busconfig>`

// Each firewall starts with its defaults, and what flannel itself needs.
var firewalls = map[string]func(*testing.T, *lab.Host, firewallShell){
	"firewalld": func(t *testing.T, node *lab.Host, shell firewallShell) {
		node.Feed(t, systemBus, shell("cat >/run/bus.conf")...)
		node.Spawn(t, "dbus", shell("exec dbus-daemon --nofork --config-file=/run/bus.conf")...)
		node.Spawn(t, "firewalld", shell("until [ -S /run/dbus/system_bus_socket ]; do sleep 0.1; done; exec firewalld --nofork --nopid")...)
		lab.Eventually(t, "firewalld runs", func() error {
			_, err := node.Try(shell("firewall-cmd --state")...)
			return err
		})
		node.Run(t, shell(fmt.Sprintf(`firewall-cmd --permanent --add-interface=eth0; firewall-cmd --permanent --add-port=8472/udp
			firewall-cmd --permanent --zone=trusted --add-source=%s --add-source=%s; firewall-cmd --reload`, lab.ClusterCIDRV4, lab.ClusterCIDRV6))...)
	},
	"ufw": func(t *testing.T, node *lab.Host, shell firewallShell) {
		node.Run(t, shell(fmt.Sprintf(`ufw default reject routed; ufw allow 8472/udp
			for pods in %s %s; do ufw route allow from $pods; done; ufw --force enable`, lab.ClusterCIDRV4, lab.ClusterCIDRV6))...)
	},
}

func TestHostFirewalls(t *testing.T) {
	t.Parallel()
	for name, start := range firewalls {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if _, err := exec.LookPath(name); err != nil {
				t.Fatal(err)
			}
			s := startScene(t, newFlannel(t), variant{})
			shells := map[string]firewallShell{}
			for _, node := range s.Nodes() {
				shells[node.Name] = newFirewallShell(t, s.Lab, node)
				start(t, node, shells[node.Name])
			}
			// The harm.
			for _, g := range targets(s.services...) {
				requests := g.requests(enough)
				if requests.Parallel, requests.Timeout = enough, silence/4; g.name != "masquerade" && s.Client.Send(requests).Reached(s.web.Pods()...) == nil {
					t.Fatalf("%s passes the firewall", g)
				}
			}

			for _, finding := range s.awaitFirewallFindings(t, name) {
				for _, node := range finding.Nodes {
					s.Host(node).Run(t, shells[node](strings.Join(finding.Commands, "\n"))...)
				}
			}

			s.reconnect(t)
			t.Run("clients outside", s.servesOutside)
			t.Run("doctor finds nothing", s.doctorFindsNothing)
			t.Run("failover", s.failsOver)
		})
	}
}

// awaitFirewallFindings returns them when doctor has one for each node, with a fix in the named program.
func (s *scene) awaitFirewallFindings(t *testing.T, program string) (found []diagnose.Finding) {
	t.Helper()
	lab.Eventually(t, "doctor names the rules of "+program, func() error {
		out, _ := s.Control.Try(lab.Binary(t), "doctor", "--output=json") // It exits with 1 for some findings.
		var report diagnose.Checkup
		if err := json.Unmarshal([]byte(out), &report); err != nil {
			return err
		}
		found = slices.DeleteFunc(report.Findings, func(f diagnose.Finding) bool {
			return f.Reason != hostcheck.Firewall || !strings.Contains(f.Fix, program)
		})
		for _, node := range s.Nodes() {
			if !slices.ContainsFunc(found, func(f diagnose.Finding) bool {
				return slices.Contains(f.Nodes, node.Name) && strings.Contains(f.Cause, "the tunnel")
			}) {
				return fmt.Errorf("nothing on %s in %s", node, out)
			}
		}
		return nil
	})
	t.Logf("%+v", found)
	return found
}
