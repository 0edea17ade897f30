package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
)

// A console stands in for a test: it turns the lab's failures into errors.
type console struct {
	log      io.Writer
	err      error
	cleanups []func()
}

// fatal unwinds the stack from Fatalf to try.
type fatal struct{}

func (c *console) Helper()          {}
func (c *console) Failed() bool     { return c.err != nil }
func (c *console) Cleanup(f func()) { c.cleanups = append(c.cleanups, f) }

func (c *console) Logf(format string, args ...any) { fmt.Fprintf(c.log, format+"\n", args...) }

func (c *console) Errorf(format string, args ...any) {
	c.err = errors.Join(c.err, fmt.Errorf(format, args...))
}

func (c *console) Fatalf(format string, args ...any) {
	c.Errorf(format, args...)
	panic(fatal{})
}

// try runs f and returns every failure so far.
func (c *console) try(f func()) (err error) {
	defer func() {
		if cause := recover(); cause != nil && cause != (fatal{}) {
			c.Errorf("%v", cause)
		}
		err = c.err
	}()
	f()
	return nil
}

// close runs the cleanups and returns every failure so far.
func (c *console) close() error {
	for _, cleanup := range slices.Backward(c.cleanups) {
		cleanup()
	}
	return c.err
}
