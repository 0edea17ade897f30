package nftables

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/dataplane"
	"github.com/edgelb/edgelb/edge/plan"
)

// A pin's key is 64 bits of hash of the client, and 32 of the service.
var pinSeeds = [3]uint32{0x51ed270b, 0x2c1b3c6d, 0x297a2d39}

func hashExpression(source string, seed uint32) string {
	return fmt.Sprintf("jhash %s mod %d seed %#x", source, uint32(math.MaxUint32), seed)
}

func pinExpression(client, service string) string {
	return hashExpression(client, pinSeeds[0]) + " . " + hashExpression(client, pinSeeds[1]) + " . " + hashExpression(service, pinSeeds[2])
}

// pinKey computes what pinExpression does.
func pinKey(pin plan.Pin) string {
	client := newTuple().address(pin.Client.Addr()).port(pin.Client.Port())
	service := newTuple().destination(pin.Service.Addr(), pin.Protocol, pin.Service.Port())
	key := newTuple()
	for i, source := range []tuple{client, client, service} {
		key = key.number(uint32(uint64(jhash(source, pinSeeds[i])) * math.MaxUint32 >> 32))
	}
	return string(key)
}

// jhash is Bob Jenkins's lookup3 as the kernel has it, for a whole number of words.
func jhash(data []byte, seed uint32) uint32 {
	start := 0xdeadbeef + uint32(len(data)) + seed
	state := [3]uint32{start, start, start}
	for ; len(data) > 12; data = data[12:] {
		for i := range state {
			state[i] += binary.NativeEndian.Uint32(data[4*i:])
		}
		for round, shift := range [...]int{4, 6, 8, 16, 19, 4} {
			x, y, z := &state[round%3], &state[(round+1)%3], &state[(round+2)%3]
			*x = (*x - *z) ^ bits.RotateLeft32(*z, shift)
			*z += *y
		}
	}
	for i := range len(data) / 4 {
		state[i] += binary.LittleEndian.Uint32(data[4*i:])
	}
	for round, shift := range [...]int{14, 11, 25, 16, 4, 14, 24} {
		x, previous := &state[(round+2)%3], state[(round+1)%3]
		*x = (*x ^ previous) - bits.RotateLeft32(previous, shift)
	}
	return state[2]
}

const pinsPerBatch = 4096

// Pin implements dataplane.Pinner. It does nothing while this edge has no Direct service.
func (b *Backend) Pin(pins []plan.Pin) (dropped int, err error) {
	for chunk := range slices.Chunk(b.pinElements(pins), pinsPerBatch) {
		if err = b.replacePins(chunk, chunk); errors.Is(err, unix.ENFILE) {
			// The map is full, which must not keep those in it from being renewed.
			held := b.heldPins(chunk, false)
			dropped, err = dropped+len(chunk)-len(held), b.replacePins(held, held)
		}
		if err != nil {
			return dropped, fmt.Errorf("pin %d flows: %w", len(chunk), err)
		}
	}
	return dropped, nil
}

// Unpin implements dataplane.Pinner.
func (b *Backend) Unpin(pins []plan.Pin) error {
	for chunk := range slices.Chunk(b.pinElements(pins), pinsPerBatch) {
		if err := b.replacePins(b.heldPins(chunk, true), nil); err != nil {
			return fmt.Errorf("unpin %d flows: %w", len(chunk), err)
		}
	}
	return nil
}

func (b *Backend) pinElements(pins []plan.Pin) (elements []element) {
	if !b.pinning.Load() {
		return nil
	}
	nodes := make(map[string]string, len(pins))
	for _, pin := range pins {
		nodes[pinKey(pin)] = string(pin.Node[:])
	}
	for key, node := range nodes {
		elements = append(elements, element{reportedPins, key, node})
	}
	return elements
}

// heldPins returns the pins whose key is in the map, and if asked only those with the same node.
func (b *Backend) heldPins(pins []element, sameNode bool) []element {
	return slices.DeleteFunc(slices.Clone(pins), func(pin element) bool {
		node, held := b.kernel.elementValue(unix.NFPROTO_NETDEV, pin)
		return !held || sameNode && node != pin.value
	})
}

func (b *Backend) replacePins(old, next []element) error {
	replace := func(remove uint16, old []element) error {
		var batch batch
		batch.elements(remove, unix.NFPROTO_NETDEV, old, 0)
		batch.elements(unix.NFT_MSG_NEWSETELEM, unix.NFPROTO_NETDEV, next, dataplane.PinLifetime)
		return b.kernel.commit(&batch)
	}
	err := replace(msgDestroyElement, old)
	if !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.EOPNOTSUPP) {
		return err
	}
	// Before Linux 6.3, deleting an element that is not there fails the batch.
	return replace(unix.NFT_MSG_DELSETELEM, b.heldPins(old, false))
}
