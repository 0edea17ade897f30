package dataplane_test

import (
	"testing"

	"github.com/edgelb/edgelb/edge/model"
)

func TestLostRulesAreToldFromAlteredOnes(t *testing.T) {
	run(t, "ip", "link", "add", model.TunnelDevice, "type", "veth", "peer", "name", model.LoopOut)
	defer run(t, "ip", "link", "delete", model.TunnelDevice)
	for _, row := range []struct {
		kind   kernel
		script string
		lost   bool
	}{
		{kernel{}, "nft add chain ip edgelb extra", false},
		{kernel{}, "nft add table ip other; nft delete table ip other", false},
		{kernel{}, "nft flush ruleset", true},
		{kernel{}, "nft flush table ip6 edgelb", true},
		{kernel{}, "nft 'add table ip edgelb { flags dormant; }'", true},
		{kernel{}, "for map in $(nft --terse list maps ip | awk '$1 == \"map\" { print $2 }'); do nft flush map ip edgelb $map; done", true},
		{kernel{"nft"}, "iptables-nft -t nat -I PREROUTING -j RETURN; iptables-nft -t nat -D PREROUTING 1", false},
		{kernel{"nft"}, "iptables-nft -t nat -F", true},
	} {
		t.Run(row.script, func(t *testing.T) {
			c := newCluster(0, row.kind.dataplane())
			c.change(60)
			c.planner.Update()
			backend, _ := row.kind.start(t, c.planner)
			defer row.kind.clear(t)
			run(t, "sh", "-ec", row.script)
			if lost, err := backend.Lost(t.Context()); lost != row.lost || err != nil {
				t.Errorf("lost: %t, error: %v", lost, err)
			}
		})
	}
}
