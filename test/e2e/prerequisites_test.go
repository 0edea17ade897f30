package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/edgelb/edgelb/test/lab"
)

// An agent that cannot work says why, exits, and leaves the node as it was.
func TestAgentRefusesAnUnfitNode(t *testing.T) {
	t.Parallel()
	l := lab.Start(t, lab.Options{Nodes: []string{"edge1"}, NoAgents: true})
	node := l.Host("edge1")
	state := func() string {
		return node.Run(t, "sh", "-c", "nft --stateless list ruleset; ip -brief link; ip rule; ip -6 rule")
	}
	// lacking stands in for a kernel without a feature, by refusing the rules that use it.
	lacking := func(word string) string {
		return `case "$*" in *--version* | *-V*) exec "$REAL" "$@" ;; esac
			rules=$(cat)
			case "$* $rules" in *` + word + `*) echo "Could not process rule: No such file or directory" >&2; exit 1 ;; esac
			printf '%s\n' "$rules" | "$REAL" "$@"`
	}
	before, args := state(), node.Agent.Args

	for _, row := range []struct {
		name    string
		prepare func(*testing.T, *lab.Process)
		want    string
	}{
		{"no nft", func(t *testing.T, agent *lab.Process) { agent.Env = []string{"PATH=" + pathWithout(t, "nft")} }, `"nft"`},
		{"no iptables", func(t *testing.T, agent *lab.Process) {
			agent.Args = append(agent.Args, "--dataplane=iptables")
			agent.Env = []string{"PATH=" + pathWithout(t, "iptables")}
		}, "iptables"},
		{"no nft_hash in the kernel", func(t *testing.T, agent *lab.Process) { agent.Wrap(t, "nft", lacking("jhash")) }, "nft_hash"},
		{"no CAP_NET_ADMIN", func(_ *testing.T, agent *lab.Process) {
			agent.Args = append([]string{"setpriv", "--bounding-set=-net_admin"}, agent.Args...)
		}, "NET_ADMIN"},
		{"clashing mark bits", func(_ *testing.T, agent *lab.Process) { agent.Args = append(agent.Args, "--masquerade-bit=2") }, "overlaps"},
	} {
		t.Run(row.name, func(t *testing.T) {
			agent := node.Prepare("unfit "+row.name, slices.Clone(args)...)
			row.prepare(t, agent)

			agent.Start(t)
			t.Cleanup(func() { agent.Kill(t) })

			if code := agent.Wait(t); code <= 0 || !strings.HasPrefix(agent.Log(), "edgelb: ") || !strings.Contains(agent.Log(), row.want) {
				t.Errorf("the agent exited with %d, want an error that names %s:\n%s", code, row.want, agent.Log())
			}
			if after := state(); after != before {
				t.Errorf("the node was\n%s\nand is now\n%s", before, after)
			}
		})
	}
}

// pathWithout returns a directory with the node's firewall programs, but for those of one name.
func pathWithout(t *testing.T, prefix string) string {
	t.Helper()
	nft, err := exec.LookPath("nft")
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	programs, _ := filepath.Glob(filepath.Join(filepath.Dir(nft), "ip*tables*"))
	for _, program := range append(programs, nft) {
		if name := filepath.Base(program); !strings.HasPrefix(name, prefix) {
			if err := os.Symlink(program, filepath.Join(dir, name)); err != nil {
				t.Fatal(err)
			}
		}
	}
	return dir
}
