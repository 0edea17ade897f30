package cli

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/edgelb/edgelb/cli/diagnose"
)

func init() { subcommands = append(subcommands, newExplain) }

func newExplain() *cobra.Command {
	var kube kubeFlags
	var output outputFormat
	command := &cobra.Command{
		Use:   "explain NAME|ADDRESS",
		Short: "Draw a service's path from router to pods, and name the first broken link",
		Long: "Draw the path of an EdgeService, or of a Service of type LoadBalancer, from the routers over edges and nodes to the pods,\n" +
			"with weights and counters, and name the first broken link and its fix.\nThe exit code is 1 if a link is broken; warnings alone leave it 0.",
		Example: "  edgelb explain web\n  edgelb explain -n shop svc/checkout\n  edgelb explain 203.0.113.10:443",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("explain takes one name or address, such as web or 203.0.113.10")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			explanations, err := explain(cmd.Context(), &kube, args[0])
			if err != nil {
				return err
			}
			return output.print(cmd.OutOrStdout(), explanations)
		},
		ValidArgsFunction: func(cmd *cobra.Command, given []string, _ string) (names []string, _ cobra.ShellCompDirective) {
			var view diagnose.View
			if client, namespace, err := kube.connect(); len(given) == 0 && err == nil && client.ReadServices(cmd.Context(), namespace, &view.State) == nil {
				for _, service := range view.Served() {
					names = append(names, service.Name)
				}
			}
			return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
		},
	}
	kube.register(command)
	output.register(command)
	return command
}

func explain(ctx context.Context, kube *kubeFlags, subject string) (*diagnose.Explanations, error) {
	client, namespace, err := kube.connect()
	if err != nil {
		return nil, err
	}
	query, err := diagnose.ParseQuery(subject, namespace)
	if err != nil {
		return nil, err
	}
	view := &diagnose.View{}
	if err := client.ReadServices(ctx, query.Namespace, &view.State); err != nil {
		return nil, err
	}
	if err := client.ReadRouting(ctx, &view.State); err != nil {
		return nil, err
	}
	services, err := view.Find(query)
	if err != nil {
		return nil, err
	}
	if err := client.ReadNodes(ctx, &view.State); err != nil {
		return nil, err
	}
	for _, service := range services {
		for _, backend := range service.Backends() {
			found, err := client.Slices(ctx, service.Namespace, backend)
			if err != nil {
				return nil, err
			}
			view.Slices = append(view.Slices, found...)
		}
	}
	view.OperatorStopped, view.Agents = client.OperatorStopped(ctx), client.AskAgents(ctx, view.QuestionsFor(services))
	explanations := &diagnose.Explanations{}
	for _, service := range services {
		explanations.Services = append(explanations.Services, diagnose.Explain(view, service))
	}
	return explanations, nil
}
