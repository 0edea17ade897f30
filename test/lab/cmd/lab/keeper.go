package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/edgelb/edgelb/test/lab"
)

const keeperReady = "ready\n"

// A request is one command for the keeper. The answer is the text of its error, if any.
type request struct {
	Command string
	Args    []string
	Kill    bool
}

func socketPath() string { return lab.Dir(labName) + "/keeper.sock" }

func ask(r request) error {
	conn, err := net.Dial("unix", socketPath())
	if errors.Is(err, os.ErrPermission) {
		return lab.CheckMachine()
	} else if err != nil {
		return errNotUp
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(3 * lab.Patience))
	if err := json.NewEncoder(conn).Encode(r); err != nil {
		return err
	}
	answer, err := io.ReadAll(conn)
	if len(answer) > 0 {
		return errors.New(string(answer))
	}
	return err
}

func keepCommand() *cobra.Command {
	return &cobra.Command{Use: "keep OPTIONS", Hidden: true, Args: cobra.ExactArgs(1), RunE: func(_ *cobra.Command, args []string) error {
		var options lab.Options
		if err := json.Unmarshal([]byte(args[0]), &options); err != nil {
			return err
		}
		c := &console{log: os.Stdout}
		var l *lab.Lab
		var listener net.Listener
		err := c.try(func() { l = lab.Start(c, options) })
		if err == nil {
			listener, err = net.Listen("unix", socketPath())
		}
		if err != nil {
			_ = c.close()
			fmt.Println(err)
			return err
		}
		fmt.Print(keeperReady)
		_ = os.Stdout.Close()
		// Closing this last tells whoever asked for the end that all is gone.
		defer serve(l, listener).Close()
		return c.close()
	}}
}

// serve carries out requests, one at a time, and returns the connection that asks for the end.
func serve(l *lab.Lab, listener net.Listener) io.Closer {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return listener
		}
		var r request
		err = json.NewDecoder(conn).Decode(&r)
		if r.Command == "down" {
			return conn
		}
		if err == nil {
			c := &console{log: conn}
			err = c.try(func() { carryOut(c, l, r) })
		}
		if err != nil {
			fmt.Fprint(conn, err)
		}
		_ = conn.Close()
	}
}

func carryOut(t lab.T, l *lab.Lab, r request) {
	switch name := r.Args[0]; r.Command {
	case "pods":
		l.Pods(t, name, parsePlacement(t, l, r.Args[1:]))
	case "cut":
		l.Host(name).Cut(t)
	case "restore":
		l.Host(name).Restore(t)
	case "restart":
		host := l.Host(name)
		if host.Agent == nil {
			t.Fatalf("%s runs no agent", name)
		}
		if r.Kill {
			host.Agent.Kill(t)
		}
		host.Agent.Restart(t)
		if !host.IsCut() && !l.Control.IsCut() && !l.Router.IsCut() {
			host.AwaitAgent(t)
		}
	}
}

func parsePlacement(t lab.T, l *lab.Lab, args []string) lab.Placement {
	const most = 100
	placement := lab.Placement{}
	for _, arg := range args {
		node, text, _ := strings.Cut(arg, "=")
		count, err := strconv.Atoi(text)
		if err != nil || count < 0 || count > most {
			t.Fatalf("%q is not NODE=COUNT with a count of 0 to %d", arg, most)
		}
		if l.Host(node).Agent == nil {
			t.Fatalf("%s is no node: there are %v", node, l.Nodes())
		}
		placement[node] = count
	}
	return placement
}
