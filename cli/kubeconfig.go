package cli

import (
	"fmt"
	"os"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/edgelb/edgelb/cli/manifest"
)

// maxKubeconfigBytes holds the certificates of some two thousand clusters.
const maxKubeconfigBytes = 16 << 20

// checkKubeconfigs refuses the files that client-go would run out of memory on.
// It leaves missing files to client-go, and pipes, which can be read only once.
func checkKubeconfigs(rules *clientcmd.ClientConfigLoadingRules) error {
	for _, path := range rules.GetLoadingPrecedence() {
		info, err := os.Stat(path)
		if err != nil || !info.Mode().IsRegular() {
			continue
		}
		size := int(info.Size())
		if size <= maxKubeconfigBytes {
			text, err := os.ReadFile(path)
			if err == nil {
				size, err = manifest.ExpandedSize(string(text), maxKubeconfigBytes)
			}
			if err != nil {
				return fmt.Errorf("kubeconfig %s: %w", path, err)
			}
		}
		if size > maxKubeconfigBytes {
			return fmt.Errorf("kubeconfig %s is larger than %d MiB, with any aliases written out", path, maxKubeconfigBytes>>20)
		}
	}
	return nil
}
