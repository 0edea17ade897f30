package fastpath

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/edgelb/edgelb/edge/conntrack"
	"github.com/edgelb/edgelb/edge/fastpath/bpf"
)

// Tap gives the packets to some addresses that the program forwards or drops, which no packet socket sees.
type Tap struct {
	path   *Path
	loaded *bpf.Loaded
	lost   uint64
}

// Tap waits until no other is open. It returns nil if the program is not in use.
func (p *Path) Tap(addresses []netip.Addr) (*Tap, error) {
	if p == nil || p.Status().Hook == Off {
		return nil, nil
	}
	p.tapping.Lock()
	t := &Tap{path: p, loaded: p.loaded.Load()}
	_, err := t.Read(func(conntrack.Tuple, int) {})
	wanted := map[bpf.Address]uint8{}
	for _, address := range addresses {
		wanted[bpf.AddressOf(address)] = 1
	}
	p.sampled.replace(wanted)
	if err = errors.Join(err, p.editSettings(func(s *bpf.Settings) { s.Sampling = true })); err != nil {
		return nil, errors.Join(fmt.Errorf("sample the fast path: %w", err), t.Close())
	}
	return t, nil
}

// Read empties the queue, and returns how many packets each one in it stands for.
func (t *Tap) Read(each func(flow conntrack.Tuple, size int)) (weight float64, err error) {
	var sample bpf.Sample
	var read uint32
	for ; read < t.loaded.Samples.MaxEntries() && t.loaded.Samples.LookupAndDelete(nil, &sample) == nil; read++ {
		each(tupleOf(sample.Flow), int(sample.Size))
	}
	counts, err := sumCPUs(t.loaded)
	lost := counts.SamplesLost - t.lost
	t.lost = counts.SamplesLost
	return 1 + float64(lost)/float64(max(read, 1)), err
}

// Close ends the sampling.
func (t *Tap) Close() error {
	defer t.path.tapping.Unlock()
	return t.path.editSettings(func(s *bpf.Settings) { s.Sampling = false })
}
