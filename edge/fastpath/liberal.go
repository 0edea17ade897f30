package fastpath

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/conntrack"
	"github.com/edgelb/edgelb/edge/fastpath/bpf"
)

// makeLiberal turns off conntrack's window checks for the TCP flows that the program has reported, so that it can take them.
func makeLiberal(reported *ebpf.Map) error {
	var batch conntrack.Batch
	var flow bpf.Flow
	seen := map[bpf.Flow]bool{}
	for range reported.MaxEntries() {
		if reported.LookupAndDelete(nil, &flow) != nil {
			break
		}
		if !seen[flow] {
			seen[flow] = true
			batch.Update(tupleOf(flow), conntrack.Update{Flags: [2]conntrack.TCPFlags{conntrack.Liberal, conntrack.Liberal}})
		}
	}
	if batch.Len() == 0 {
		return nil
	}
	conn, err := conntrack.Open()
	if err != nil {
		return err
	}
	defer conn.Close()
	var refused error
	err = conn.Run(&batch, func(_ int, _ *conntrack.Entry, err error) {
		if !errors.Is(err, unix.ENOENT) {
			refused = fmt.Errorf("make a conntrack entry liberal: %w", err)
		}
	})
	return errors.Join(err, refused)
}

func tupleOf(flow bpf.Flow) (t conntrack.Tuple) {
	t.Protocol, t.Source, t.Destination = flow.Ends()
	return t
}
