package cli

import (
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"

	"github.com/edgelb/edgelb/controllers/uninstall"
)

func init() { subcommands = append(subcommands, newUninstallHook) }

// newUninstallHook holds the steps of the chart's clean-up, because the image has no shell.
func newUninstallHook() *cobra.Command {
	var daemon daemonFlags
	var timeout time.Duration
	await := &cobra.Command{
		Use:   "await",
		Short: "Wait until the nodes are clean",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			config, err := daemon.restConfig()
			if err != nil {
				return err
			}
			kube, err := kubernetes.NewForConfig(config)
			if err != nil {
				return err
			}
			return uninstall.Await(cmd.Context(), kube, daemon.namespace, timeout, daemon.logger())
		},
	}
	daemon.register(await.Flags())
	await.Flags().DurationVar(&timeout, "timeout", time.Minute, "how long to wait for nodes that do not answer")

	hook := &cobra.Command{Use: "uninstall-hook", Short: "Steps of the Helm chart's clean-up", Hidden: true}
	hook.AddCommand(await, &cobra.Command{
		Use:   "idle",
		Short: "Do nothing until stopped",
		Args:  cobra.NoArgs,
		Run:   func(cmd *cobra.Command, _ []string) { <-cmd.Context().Done() },
	})
	return hook
}
