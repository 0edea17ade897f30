// Command lab is the front of package lab for people. `lab up` leaves a keeper
// process behind that owns the lab and runs its pods; most other commands are
// requests to it.
package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/edgelb/edgelb/test/lab"
)

var labName = cmp.Or(os.Getenv("EDGELB_LAB"), "lab")

func main() {
	root := &cobra.Command{
		Use:   "lab",
		Short: "Run edgelb in network namespaces, with a real API server and router",
		Long: `Run edgelb in network namespaces, with a real API server and router.

The hosts are client (198.51.100.10), router, control, edge1, edge2, worker1 and
worker2, and every pod under its own name. Set EDGELB_LAB to run a second lab.`,
		SilenceUsage:      true,
		SilenceErrors:     true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	root.AddCommand(upCommand(), keepCommand(), downCommand(), demoCommand(), restartCommand(), execCommand(), kubectlCommand(),
		forwarded("pods SERVICE NODE=COUNT...", "Set the pods of a Service, as in: pods web worker1=2 worker2=1", cobra.MinimumNArgs(1)),
		forwarded("cut HOST", "Silently drop all of a host's packets", cobra.ExactArgs(1)),
		forwarded("restore HOST", "Undo cut", cobra.ExactArgs(1)))
	if err := root.Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		os.Exit(1)
	}
}

// useBuiltBinary picks the edgelb that `make build` put beside this program.
func useBuiltBinary() error {
	self, err := os.Executable()
	if err != nil || os.Getenv("EDGELB_BINARY") != "" {
		return err
	}
	sibling := filepath.Join(filepath.Dir(self), "edgelb")
	if _, err := os.Stat(sibling); err != nil {
		return fmt.Errorf("%w: run `make build`", err)
	}
	return os.Setenv("EDGELB_BINARY", sibling)
}

func forwarded(use, short string, args cobra.PositionalArgs) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Args: args, RunE: func(cmd *cobra.Command, args []string) error {
		return ask(request{Command: cmd.Name(), Args: args})
	}}
}

func restartCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "restart HOST", Short: "Restart a host's agent", Args: cobra.ExactArgs(1)}
	kill := cmd.Flags().Bool("kill", false, "end it with SIGKILL instead of SIGTERM")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		return ask(request{Command: "restart", Args: args, Kill: *kill})
	}
	return cmd
}

func execCommand() *cobra.Command {
	return &cobra.Command{
		Use: "exec HOST -- COMMAND...", Short: "Run a command on a host or in a pod", DisableFlagParsing: true,
		RunE: func(_ *cobra.Command, args []string) error {
			if len(args) > 1 && args[1] == "--" {
				args = append(args[:1], args[2:]...)
			}
			if len(args) < 2 {
				return errors.New("usage: lab exec HOST -- COMMAND")
			}
			return become(args[0], args[1:])
		},
	}
}

func kubectlCommand() *cobra.Command {
	return &cobra.Command{
		Use: "kubectl ARGS...", Short: "Run kubectl as the cluster's administrator", DisableFlagParsing: true,
		RunE: func(_ *cobra.Command, args []string) error {
			return become("control", append([]string{"kubectl"}, args...))
		},
	}
}

// become replaces this process, so that input, output, signals and the exit code pass through.
func become(host string, argv []string) error {
	if err := lab.CheckMachine(); err != nil {
		return err
	}
	if !isUp() {
		return errNotUp
	}
	namespace := lab.NamespaceOf(labName, host)
	if _, err := os.Stat("/run/netns/" + namespace); err != nil {
		return fmt.Errorf("the lab has no host %s", host)
	}
	ip, err := exec.LookPath("ip")
	if err != nil {
		return err
	}
	return syscall.Exec(ip, append([]string{"ip", "netns", "exec", namespace}, argv...), lab.Environment(labName))
}
