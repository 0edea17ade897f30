package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
)

func TestAnOversizedKubeconfigIsRefused(t *testing.T) {
	const config = "{apiVersion: v1, kind: Config, current-context: a, contexts: [{name: &a a, context: {cluster: *a}}], clusters: [{name: *a, cluster: {server: 'https://192.0.2.1'}}]"
	for name, row := range map[string]struct {
		text    string
		refused bool
	}{
		"a few aliases": {config + "}", false},
		"an alias bomb": {config + ", x: &x " + strings.Repeat("x", 100_000) + ", y: [" + strings.Repeat("*x,", 200) + "]}", true},
		"a large file":  {config + "} #" + strings.Repeat("x", maxKubeconfigBytes), true},
	} {
		path := filepath.Join(t.TempDir(), "config")
		if err := os.WriteFile(path, []byte(row.text), 0o600); err != nil {
			t.Fatal(err)
		}
		_, daemonErr := (&daemonFlags{kubeconfig: path}).restConfig()
		_, _, clientErr := (&kubeFlags{rules: &clientcmd.ClientConfigLoadingRules{ExplicitPath: path}}).connect() // it makes no request
		for _, err := range []error{daemonErr, clientErr} {
			if (err != nil) != row.refused || err != nil && !strings.Contains(err.Error(), "is larger than 16 MiB") {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}
