package cli

import (
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/edgelb/edgelb/edge/fastpath"
)

func init() { subcommands = append(subcommands, newLoadFastPath) }

func registerBPFRoot(flags *pflag.FlagSet, root *string) {
	flags.StringVar(root, "bpf-root", "/sys/fs/bpf", "mount of the BPF file system, where the fast path keeps its programs and maps")
}

func registerFastPath(flags *pflag.FlagSet, settings *fastpath.Settings) {
	settings.Mode = fastpath.Auto
	flags.Var(&settings.Mode, "fast-path", "hook of the eBPF program that forwards an edge's open flows: tc, xdp, off, or auto for tc where the node can")
	registerBPFRoot(flags, &settings.Root)
}

func newLoadFastPath() *cobra.Command {
	var root string
	command := &cobra.Command{
		Use:   "load-fast-path",
		Short: "Load the eBPF programs, for an agent that lacks the rights to",
		Long: "Load the fast path's programs into the kernel and pin them. The agent attaches them if its node is an edge.\n" +
			"It exits with 0 even if the kernel refuses them, so that the agent starts and reports it.",
		Args: cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) {
			outcome := "the fast path is loaded"
			if err := fastpath.Preload(root); err != nil {
				outcome = "the fast path cannot be loaded: " + err.Error()
			}
			_, _ = fmt.Fprintln(cmd.OutOrStdout(), outcome)
		},
	}
	registerBPFRoot(command.Flags(), &root)
	return command
}
