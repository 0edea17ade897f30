// Command app is the test's only workload. With the argument serve it answers
// like a lab pod; without, it is the pause container.
package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	if len(os.Args) > 1 && os.Args[1] == "serve" {
		go func() { log.Fatal(http.ListenAndServe(":8080", http.HandlerFunc(answer))) }()
	}
	<-ctx.Done()
}

func answer(w http.ResponseWriter, r *http.Request) {
	client, _, _ := net.SplitHostPort(r.RemoteAddr)
	fmt.Fprintf(w, "{\"pod\":%q,\"client\":%q}\n", os.Getenv("HOSTNAME"), client)
}
