// Package fastpath keeps an eBPF program on an edge's uplinks.
package fastpath

// Cleanup removes the programs.
func Cleanup(string) error { return nil }

// Preload loads the programs.
func Preload(string) error { return nil }
