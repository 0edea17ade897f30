package cli

import (
	"fmt"
	"log/slog"
	"os"

	"github.com/go-logr/logr"
	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

// daemonFlags are the flags that the operator and the agent share.
type daemonFlags struct {
	kubeconfig string
	namespace  string
	verbosity  int
}

func (d *daemonFlags) register(flags *pflag.FlagSet) {
	namespace := os.Getenv("POD_NAMESPACE")
	if namespace == "" {
		namespace = "edgelb-system"
	}
	flags.StringVar(&d.kubeconfig, "kubeconfig", "", "kubeconfig file; default $KUBECONFIG, then the pod's service account")
	flags.StringVar(&d.namespace, "namespace", namespace, "edgelb's own namespace, which holds its Secrets")
	flags.IntVarP(&d.verbosity, "verbosity", "v", 0, "log detail; 1 logs every change")
}

// logger also routes the libraries' logs to the one that it returns.
func (d *daemonFlags) logger() *slog.Logger {
	handler := slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.Level(-4 * d.verbosity)})
	klog.SetLogger(logr.FromSlogHandler(handler))
	ctrllog.SetLogger(logr.FromSlogHandler(handler))
	return slog.New(handler)
}

func (d *daemonFlags) restConfig() (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = d.kubeconfig
	if err := checkKubeconfigs(rules); err != nil {
		return nil, err
	}
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("find the cluster: %w", err)
	}
	config.UserAgent = "edgelb/" + version()
	config.QPS = -1 // the API server's own fairness is the limit
	return config, nil
}
