package cli

import (
	"github.com/spf13/cobra"

	"github.com/edgelb/edgelb/edge"
	"github.com/edgelb/edgelb/edge/dataplane/routing"
)

func init() { subcommands = append(subcommands, newCleanup) }

func newCleanup() *cobra.Command {
	var bits markFlags
	var sysctlRoot, bpfRoot string
	var onlyFastPath bool
	command := &cobra.Command{
		Use:   "cleanup",
		Short: "Remove all that edgelb put on this node",
		Long:  "Remove edgelb's rules, routes, devices, eBPF programs and steered flows from this node, and put back the sysctls that it changed.\nStop the agent first, or it will restore them.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if onlyFastPath {
				return edge.RemoveFastPath(bpfRoot)
			}
			marks, err := bits.marks()
			if err != nil {
				return err
			}
			return edge.Cleanup(cmd.Context(), routing.Sysctls(sysctlRoot), bpfRoot, marks)
		},
	}
	bits.register(command.Flags())
	command.Flags().StringVar(&sysctlRoot, "sysctl-root", defaultSysctlRoot, "writable mount of the network sysctls")
	registerBPFRoot(command.Flags(), &bpfRoot)
	command.Flags().BoolVar(&onlyFastPath, "only-fast-path", false, "remove the eBPF programs alone, and leave the rules forwarding")
	return command
}
