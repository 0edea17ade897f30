// Package hostcheck looks for what on a node would stop edgelb's traffic.
package hostcheck

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/edgelb/edgelb/edge/plan"
	"github.com/edgelb/edgelb/edge/routing"
)

// Input is a snapshot of the node.
type Input struct {
	Config  plan.Config
	Sysctls routing.Sysctls
	// Addresses are the Node's; Machine is what the kernel has.
	Addresses []netip.Addr
	Machine   plan.Machine
	// Tunnel is nil if the node has none.
	Tunnel *plan.Tunnel
}

// Result is written to the API, so its Message must not change unless the finding does.
type Result struct {
	Name    string
	OK      bool
	Message string
}

// Run returns the results in a fixed order.
func Run(_ context.Context, input Input) []Result {
	return []Result{forwarding(input)}
}

func forwarding(input Input) Result {
	for _, address := range input.Addresses {
		if family := plan.FamilyOf(address); !input.Sysctls.Forwards(family) {
			return Result{"Forwarding", false, fmt.Sprintf("%s forwarding is off; set net.ipv%d.conf.all.forwarding=1", family, family)}
		}
	}
	return Result{"Forwarding", true, "on"}
}
