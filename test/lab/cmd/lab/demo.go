package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/edgelb/edgelb/test/lab"
)

func demoCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "demo", Short: "Show traffic through an EdgeService, in a lab that lasts as long", Args: cobra.NoArgs}
	checkedOptions := startFlags(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		options, err := checkedOptions(fmt.Sprint("demo", os.Getpid()))
		if err != nil {
			return err
		}
		ctx, stop := untilInterrupted()
		defer stop()
		defer context.AfterFunc(ctx, func() {
			fmt.Println("\nInterrupted: removing the lab.")
			_ = lab.Down(options.Name) // The lab's reaper does it again.
			os.Exit(130)
		})()
		c := &console{log: os.Stderr}
		_ = c.try(func() { demo(c, options) })
		if ctx.Err() != nil {
			select {} // A failure now comes of the removal above, which ends the process.
		}
		step("Removing the lab. For one that stays: bin/lab up")
		return c.close()
	}
	return cmd
}

func step(format string, args ...any) { fmt.Printf("\n==> "+format+"\n", args...) }

func show(text string) {
	for line := range strings.Lines(text) {
		fmt.Println("    " + strings.TrimRight(line, " \n"))
	}
}

func demo(t lab.T, options lab.Options) {
	const requests = 900
	step("Starting the lab: a client, a %s router, etcd, kube-apiserver, two edges and two workers", options.Router)
	l := lab.Start(t, options)

	step("Starting the pods of Service web: two on worker1, one on worker2")
	l.Pods(t, "web", lab.Placement{"worker1": 2, "worker2": 1})

	step("Applying an EdgeService")
	show(lab.EdgeServiceManifest("web"))
	address := l.Expose(t, "web")

	step("kubectl get edgeservices")
	show(l.Control.Run(t, "kubectl", "get", "edgeservices"))

	step("The router's routes, learned over BGP")
	show(l.Router.Run(t, "ip", "route", "show", "root", lab.PoolV4.String()))

	step("Sending %d requests from %s to http://%s/", requests, l.Client.V4, address.V4)
	replies := l.Client.Get(address.Port(80), requests)
	show(fmt.Sprintf("%-16s %8s   %s", "POD", "REQUESTS", "CLIENT ADDRESS IT SAW"))
	counts := replies.ByPod()
	for _, pod := range slices.Sorted(maps.Keys(counts)) {
		own := slices.DeleteFunc(slices.Clone(replies), func(r lab.Reply) bool { return r.Pod != pod })
		show(fmt.Sprintf("%-16s %8d   %s", pod, counts[pod], strings.Trim(fmt.Sprint(slices.Collect(maps.Keys(own.ByClient()))), "[]")))
	}
	replies.AllFrom(t, l.Client.V4)
	replies.EvenAcross(t, 3)
}
