// Package cli holds edgelb's subcommands.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

// The exit codes.
const (
	// exitProblem means that the command ran and found something wrong.
	exitProblem = 1
	// exitFailure means that the command could not do its job.
	exitFailure = 2
)

// errProblem ends a command with exitProblem, once it has printed what it found.
var errProblem = errors.New("found a problem")

// subcommands is filled by the file of each subcommand.
var subcommands []func() *cobra.Command

// Main runs the command line and returns the exit code.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	err := newRoot(filepath.Base(os.Args[0])).ExecuteContext(ctx)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errProblem):
		return exitProblem
	}
	fmt.Fprintln(os.Stderr, "edgelb:", err)
	return exitFailure
}

func newRoot(program string) *cobra.Command {
	root := &cobra.Command{
		Use:           "edgelb",
		Short:         "An edge load balancer for Kubernetes",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	switch {
	case strings.HasPrefix(program, "kubectl-"):
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl edgelb"}
	case strings.HasPrefix(program, "kubectl_complete-"): // kubectl runs this to complete a plugin's arguments
		root.SetArgs(append([]string{cobra.ShellCompRequestCmd}, os.Args[1:]...))
	}
	for _, subcommand := range subcommands {
		root.AddCommand(subcommand())
	}
	return root
}
