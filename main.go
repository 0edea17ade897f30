// Command edgelb is an edge load balancer for Kubernetes.
package main

import (
	"os"

	"github.com/edgelb/edgelb/cli"
)

func main() {
	os.Exit(cli.Main())
}
