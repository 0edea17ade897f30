package diagnostics

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/edgelb/edgelb/api/v1alpha1"
	"github.com/edgelb/edgelb/cli/diagnose"
	"github.com/edgelb/edgelb/test/lab"
)

func (s site) testFastPathIsNamed(t *testing.T) {
	want := s.Host("edge1").AwaitFastPath(t, s.Options.FastPath)
	s.await(t, "doctor edge1", 0, "FAST-PATH edge1 Edge Ready ok ok ok ok ok ok ok "+want.Hook)
	if got := decode[diagnose.Summary](t, s.edgelb(t, "status", "-o", "json")).Edges[0].FastPath; got == nil || got.Hook != want.Hook || got.Reason != want.Reason {
		t.Errorf("status has %+v, want %+v", got, want)
	}
}

// testOpenFlowsAreSeen looks at flows that the rules see no more. No other traffic may cross the edges meanwhile.
func (s site) testOpenFlowsAreSeen(t *testing.T, mode v1alpha1.Mode) {
	const flows, packetsASecond = 8, 5
	name := "open-" + strings.ToLower(string(mode))
	addresses, _ := s.exposeIn(t, mode, name, lab.Placement{"worker1": 1, "worker2": 1})
	pods := map[netip.AddrPort]string{}
	for _, address := range addresses.All() {
		held := s.Client.Hold(t, lab.At(address, 80), flows, lab.Talk, lab.Datagrams)
		for i, client := range (lab.Load{held}).Sources() {
			pods[client] = held.Replies()[i].Pod
		}
	}

	lab.Eventually(t, "top shows both sources", func() error {
		before := lab.FastPathCountsOf(t, s.Edges()...)
		rates := decode[diagnose.Top](t, s.edgelb(t, "top", name, "-o", "json")).Services[0]
		if got := lab.FastPathCountsOf(t, s.Edges()...).Since(before); s.Options.FastPath != lab.FastPathOff && got.Forwarded <= 10*got.Passed {
			return fmt.Errorf("the flows are not on the fast path: %+v", got)
		}
		if len(rates.Sources) != 2 || rates.PacketsIn < flows*packetsASecond || mode == v1alpha1.ModeDNAT && rates.PacketsOut < flows*packetsASecond {
			return fmt.Errorf("top says %+v", rates)
		}
		for _, source := range rates.Sources {
			if !source.Prefix.Contains(s.Client.Like(source.Prefix.Addr())) || source.Packets < rates.PacketsIn/4 || source.Packets > rates.PacketsIn {
				return fmt.Errorf("the sources do not fit the counters: %+v", rates)
			}
		}
		return nil
	})
	listed := decode[diagnose.FlowLists](t, s.edgelb(t, "flows", name, "-o", "json")).Services[0].Flows
	for client, pod := range pods {
		if !slices.ContainsFunc(listed, func(f diagnose.Flow) bool {
			return f.Client == client && f.Pod == pod && f.Edge != "" && (f.State == "ESTABLISHED" || f.State == "REPLIED")
		}) {
			t.Errorf("the flow from %s to %s is not open in %+v", client, pod, listed)
		}
	}
}
