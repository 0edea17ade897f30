package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/yaml"

	"github.com/edgelb/edgelb/cli/cluster"
)

// defaultRequestTimeout keeps a command from hanging on a cluster that is out of reach.
const defaultRequestTimeout = 30 * time.Second

// kubeFlags are kubectl's flags for choosing a cluster.
type kubeFlags struct {
	rules     *clientcmd.ClientConfigLoadingRules
	overrides clientcmd.ConfigOverrides
}

func (k *kubeFlags) register(command *cobra.Command) {
	k.rules = clientcmd.NewDefaultClientConfigLoadingRules()
	flags, names := command.Flags(), clientcmd.RecommendedConfigOverrideFlags("")
	names.ClusterOverrideFlags.APIServer.ShortName = "s"
	names.Timeout.Description = "How long to wait for one request, such as 1m; 0 stands for " + defaultRequestTimeout.String()
	flags.StringVar(&k.rules.ExplicitPath, "kubeconfig", "", "Path to the kubeconfig file; default $KUBECONFIG, then ~/.kube/config")
	clientcmd.BindOverrideFlags(&k.overrides, flags, names)
	_ = command.RegisterFlagCompletionFunc(clientcmd.FlagContext, func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		var names []string
		if checkKubeconfigs(k.rules) != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		if config, err := k.rules.Load(); err == nil {
			for name := range config.Contexts {
				names = append(names, name)
			}
		}
		slices.Sort(names)
		return names, cobra.ShellCompDirectiveNoFileComp
	})
}

// connect also returns the namespace that the flags or the context choose.
func (k *kubeFlags) connect() (*cluster.Client, string, error) {
	// The libraries would log the errors that they also return.
	klog.SetLogger(logr.Discard())
	ctrllog.SetLogger(logr.Discard())
	if err := checkKubeconfigs(k.rules); err != nil {
		return nil, "", err
	}
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(k.rules, &k.overrides)
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, "", errors.New("no cluster is configured: set $KUBECONFIG, or give --kubeconfig")
	} else if err != nil {
		return nil, "", fmt.Errorf("find the cluster: %w", err)
	}
	namespace, _, err := loader.Namespace()
	if err != nil {
		return nil, "", fmt.Errorf("find the namespace: %w", err)
	}
	config.UserAgent, config.QPS = "edgelb/"+version(), -1
	if config.Timeout == 0 {
		config.Timeout = defaultRequestTimeout
	}
	client, err := cluster.NewClient(config)
	return client, namespace, err
}

// report is what a command found.
type report interface {
	WriteText(io.Writer) error
	Failed() bool
}

// outputFormat is the flag -o.
type outputFormat string

const (
	formatText outputFormat = "text"
	formatJSON outputFormat = "json"
	formatYAML outputFormat = "yaml"
)

var formats = []string{string(formatText), string(formatJSON), string(formatYAML)}

func (f *outputFormat) register(command *cobra.Command) {
	*f = formatText
	command.Flags().VarP(f, "output", "o", "text, json or yaml")
	_ = command.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp))
}

func (f *outputFormat) Set(text string) error {
	if !slices.Contains(formats, text) {
		return errors.New("use text, json or yaml")
	}
	*f = outputFormat(text)
	return nil
}

func (f *outputFormat) String() string { return string(*f) }

func (*outputFormat) Type() string { return "format" }

// print returns errProblem if the report has failed.
func (f *outputFormat) print(w io.Writer, r report) error {
	var err error
	switch *f {
	case formatJSON:
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		err = encoder.Encode(r)
	case formatYAML:
		var text []byte
		if text, err = yaml.Marshal(r); err == nil {
			_, err = w.Write(text)
		}
	case formatText:
		err = r.WriteText(w)
	}
	if err == nil && r.Failed() {
		return errProblem
	}
	return err
}
