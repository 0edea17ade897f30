package dataplane_test

import (
	"context"
	"fmt"
	"log/slog"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/edgelb/edgelb/edge/dataplane"
	"github.com/edgelb/edgelb/edge/dataplane/iptables"
	"github.com/edgelb/edgelb/edge/dataplane/nftables"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/edge/plan"
	"github.com/edgelb/edgelb/test/isolate"
	"github.com/edgelb/edgelb/test/nftlist"
)

func TestMain(m *testing.M) { isolate.Main(m) }

// Random changes of a cluster go through the planner and a back end. What the
// kernel then holds, as its own tools print it, must be what a first start writes.
func TestHistoryLeavesNoTrace(t *testing.T) {
	run(t, "ip", "link", "add", model.TunnelDevice, "type", "veth", "peer", "name", model.LoopOut)
	defer run(t, "ip", "link", "delete", model.TunnelDevice)
	for _, variant := range []string{"", "nft", "legacy"} {
		kind := kernel{variant}
		t.Run(kind.String(), func(t *testing.T) {
			if variant != "" {
				run(t, "iptables-"+variant, "-w", "-t", "mangle", "-N", "KUBE-IPTABLES-HINT")
				defer run(t, "iptables-"+variant, "-w", "-t", "mangle", "-X", "KUBE-IPTABLES-HINT")
			}
			for seed := range uint64(4) {
				t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { checkHistory(t, kind, seed) })
			}
		})
	}
}

func checkHistory(t *testing.T, kind kernel, seed uint64) {
	c := newCluster(seed, kind.dataplane())
	c.change(30)
	c.planner.Update()
	backend, _ := kind.start(t, c.planner)
	defer kind.clear(t)
	for step := range 25 {
		c.change(1 + c.IntN(8))
		change := c.planner.Update()
		writes := []dataplane.Write{func(ctx context.Context, rules *plan.Rules) error { return backend.Apply(ctx, rules, change.Rules) }}
		if !change.Rules.Host && step%2 == 0 {
			writes = backend.Split(change.Rules.Frontends)()
		}
		for _, write := range writes {
			if err := write(t.Context(), &c.planner.Plan().Rules); err != nil {
				t.Fatalf("step %d: %v", step, err)
			}
		}
	}
	afterHistory := kind.state(t)
	if _, wrote := kind.start(t, c.freshPlanner()); wrote {
		t.Error("a restart changed the rules")
	}

	kind.clear(t)
	kind.start(t, c.freshPlanner())
	fresh := kind.state(t)
	if diff := cmp.Diff(fresh, afterHistory); diff != "" {
		t.Errorf("(-fresh start +after history):\n%s", diff)
	}
	if !strings.Contains(strings.Join(fresh, ""), "10.244.") {
		t.Errorf("the rules name no pod, so the comparison shows nothing:\n%s", strings.Join(fresh, "\n"))
	}
}

// kernel is a back end's part of the kernel: nftables, or a variant of iptables.
type kernel struct{ variant string }

func (k kernel) String() string { return strings.TrimSuffix(string(k.dataplane())+"-"+k.variant, "-") }

func (k kernel) dataplane() model.Dataplane {
	if k.variant == "" {
		return model.NFTables
	}
	return model.IPTables
}

func (k kernel) start(t testing.TB, planner *plan.Planner) (backend dataplane.Backend, wrote bool) {
	t.Helper()
	return k.startWith(t, &planner.Plan().Rules)
}

func (k kernel) startWith(t testing.TB, rules *plan.Rules) (backend dataplane.Backend, wrote bool) {
	t.Helper()
	log := slog.New(slog.DiscardHandler)
	var err error
	if k.variant == "" {
		backend, err = nftables.New(t.Context(), log)
	} else {
		backend, err = iptables.New(t.Context(), log, rules.Host.Families)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = backend.Close() })
	if wrote, err = backend.Sync(t.Context(), rules); err != nil {
		t.Fatal(err)
	}
	return backend, wrote
}

func (k kernel) clear(t testing.TB) {
	t.Helper()
	if err := nftables.Cleanup(); err != nil {
		t.Fatal(err)
	}
	if err := iptables.Cleanup(context.WithoutCancel(t.Context()), false); err != nil {
		t.Fatal(err)
	}
	for _, line := range k.state(t) {
		if strings.Contains(strings.ToLower(line), "edgelb") {
			t.Fatalf("cleanup left %s", line)
		}
	}
}

// state returns one line for each object, rule and element, in a fixed order.
func (k kernel) state(t testing.TB) (lines []string) {
	t.Helper()
	if k.variant == "" {
		return nftlist.Lines(t, run(t, "nft", "--json", "list", "ruleset"))
	}
	position := map[string]int{}
	for _, program := range []string{"iptables", "ip6tables"} {
		var table string
		for line := range strings.Lines(run(t, program+"-"+k.variant+"-save")) {
			switch words := strings.Fields(line); line[0] {
			case '*':
				table = program + " " + words[0]
			case ':':
				lines = append(lines, table+" "+words[0])
			case '-':
				chain := table + " " + words[1]
				position[chain]++
				lines = append(lines, fmt.Sprintf("%s rule %03d %s", chain, position[chain], strings.Join(words[2:], " ")))
			}
		}
	}
	return slices.Sorted(slices.Values(lines))
}

func run(t testing.TB, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	command := exec.Command(program, args...)
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%s: %v: %s", command, err, &stderr)
	}
	return string(output)
}
