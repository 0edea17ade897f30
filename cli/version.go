package cli

import (
	"fmt"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// linkedVersion is set by the linker in release builds.
var linkedVersion string

func init() { subcommands = append(subcommands, newVersion) }

func newVersion() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "edgelb", version())
			return err
		},
	}
}

func version() string {
	if linkedVersion != "" {
		return linkedVersion
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
