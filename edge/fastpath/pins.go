package fastpath

import (
	"errors"
	"fmt"
	"math/bits"
	"sync"
	"time"

	"github.com/cilium/ebpf"

	"github.com/edgelb/edgelb/edge/dataplane"
	"github.com/edgelb/edgelb/edge/fastpath/bpf"
	"github.com/edgelb/edgelb/edge/plan"
)

const (
	// pinWindow is the time for whose new copies the map should have room. One that is evicted and missed is made again, and counts again.
	pinWindow = 30 * time.Second
	// The kernel allocates all of the map at once, about 130 bytes a flow, so it starts small.
	fewestPins, mostPins = 1 << 15, 1 << 20
)

// pinCopies holds the program's copies of the rules' pins. To lose one only sends a packet through the rules.
type pinCopies struct {
	mu     sync.Mutex
	kernel *ebpf.Map
	// adopted is false while an earlier agent's map may be in use.
	adopted bool
	// madeBefore is the count of copies made before since.
	madeBefore uint64
	since      time.Time
}

// fit gives the program a map with room for the flows of the last pinWindow, or none if it has no Direct service.
func (c *pinCopies) fit(outer *ebpf.Map, wanted bool, made uint64, now time.Time) (err error) {
	if now.Sub(c.since) > pinWindow || !c.adopted {
		c.madeBefore, c.since = made, now
	}
	old, next := c.kernel, c.kernel
	size := uint32(min(max(uint64(1)<<bits.Len64(2*(made-c.madeBefore)), fewestPins), mostPins))
	switch {
	case !wanted && (old != nil || !c.adopted):
		next = nil
		if err = outer.Delete(uint32(0)); errors.Is(err, ebpf.ErrKeyNotExist) {
			err = nil
		}
	case wanted && (old == nil || old.MaxEntries() < size && uint64(old.MaxEntries())*3/4 < made-c.madeBefore):
		if next, err = bpf.NewPins(size); err == nil {
			err = outer.Put(uint32(0), next)
		}
	}
	if err != nil {
		return errors.Join(fmt.Errorf("make room for %d Direct flows: %w", size, err), next.Close())
	}
	if c.adopted = true; next == old {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.kernel = next
	return old.Close()
}

func (c *pinCopies) dropOthers(pins []plan.Pin) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := 0; i < len(pins) && c.kernel != nil; i++ {
		flow := bpf.FlowOf(pins[i].Protocol, pins[i].Client, pins[i].Service)
		var held bpf.Pin
		if c.kernel.Lookup(&flow, &held) == nil && held.Node.Word != bpf.MACOf(pins[i].Node).Word {
			_ = c.kernel.Delete(&flow) // it may just have been evicted
		}
	}
}

// Pinner returns one that also drops the copies which a new pin contradicts.
func (p *Path) Pinner(rules dataplane.Pinner) dataplane.Pinner { return pinner{rules, &p.pins} }

type pinner struct {
	dataplane.Pinner
	copies *pinCopies
}

func (p pinner) Pin(pins []plan.Pin) (dropped int, err error) {
	defer p.copies.dropOthers(pins)
	return p.Pinner.Pin(pins)
}
