package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/test/lab"
)

// A Sink drops the frames with its tag as they arrive on a device, so that no
// later host adds to their cost. It lasts as long as the device.
type Sink struct{ state *ebpf.Map }

// A Tally counts the frames that a sink has dropped, and those of them that fitted its pattern.
type Tally struct{ Dropped, Fitting uint64 }

// sinkState is the one value in a sink's map.
type sinkState struct {
	Tally
	Pattern
}

// NewSink attaches a sink behind the device's other tc filters.
func NewSink(host *lab.Host, device string, tag Tag) (*Sink, error) {
	state, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: uint32(unsafe.Sizeof(sinkState{})), MaxEntries: 1})
	if err != nil {
		return nil, err
	}
	if err := attach(host, device, sinkProgram(state, tag)); err != nil {
		return nil, errors.Join(err, state.Close())
	}
	return &Sink{state}, nil
}

// Expect sets the pattern, and clears the tally.
func (s *Sink) Expect(p Pattern) error { return s.state.Put(uint32(0), &sinkState{Pattern: p}) }

// Tally returns the counts since Expect.
func (s *Sink) Tally() (Tally, error) {
	var state sinkState
	err := s.state.Lookup(uint32(0), &state)
	return state.Tally, err
}

// Close frees the map's descriptor.
func (s *Sink) Close() error { return s.state.Close() }

// Discard makes a device drop all that arrives, at the least cost there is.
func Discard(host *lab.Host, device string) error {
	return attach(host, device, asm.Instructions{asm.Mov.Imm(asm.R0, int32(netlink.TC_ACT_SHOT)), asm.Return()})
}

func sinkProgram(state *ebpf.Map, tag Tag) asm.Instructions {
	const (
		skb, value = asm.R6, asm.R7
		buffer     = -patternSize // on the stack
		word       = 8
	)
	// load copies bytes of the frame into the buffer, from the offset in R2.
	load := func(size int32, orElse string) asm.Instructions {
		return asm.Instructions{
			asm.Mov.Reg(asm.R1, skb), asm.Mov.Reg(asm.R3, asm.RFP), asm.Add.Imm(asm.R3, buffer), asm.Mov.Imm(asm.R4, size),
			asm.FnSkbLoadBytes.Call(), asm.JNE.Imm(asm.R0, 0, orElse),
		}
	}
	count := func(field uintptr) asm.Instructions {
		return asm.Instructions{
			asm.LoadMem(asm.R1, value, int16(field), asm.DWord), asm.Add.Imm(asm.R1, 1), asm.StoreMem(value, int16(field), asm.R1, asm.DWord),
		}
	}
	var layout sinkState

	program := asm.Instructions{asm.Mov.Reg(skb, asm.R1), asm.LoadMem(asm.R2, skb, 0, asm.Word), asm.Sub.Imm(asm.R2, word)} // skb.len
	program = append(program, load(word, "pass")...)
	program = append(program,
		asm.LoadMem(asm.R1, asm.RFP, buffer, asm.DWord), asm.LoadImm(asm.R2, int64(binary.NativeEndian.Uint64(tag[:])), asm.DWord),
		asm.JNE.Reg(asm.R1, asm.R2, "pass"), asm.LoadMapValue(value, state.FD(), 0))
	program = append(program, count(unsafe.Offsetof(layout.Dropped))...)
	program = append(program, asm.Mov.Imm(asm.R2, 0))
	program = append(program, load(patternSize, "drop")...)
	for at := int16(0); at < patternSize; at += word {
		program = append(program, asm.LoadMem(asm.R1, asm.RFP, buffer+at, asm.DWord),
			asm.LoadMem(asm.R2, value, int16(unsafe.Offsetof(layout.Mask))+at, asm.DWord), asm.And.Reg(asm.R1, asm.R2),
			asm.LoadMem(asm.R2, value, int16(unsafe.Offsetof(layout.Bits))+at, asm.DWord), asm.JNE.Reg(asm.R1, asm.R2, "drop"))
	}
	program = append(program, count(unsafe.Offsetof(layout.Fitting))...)
	return append(program,
		asm.Mov.Imm(asm.R0, int32(netlink.TC_ACT_SHOT)).WithSymbol("drop"), asm.Return(),
		asm.Mov.Imm(asm.R0, int32(netlink.TC_ACT_UNSPEC)).WithSymbol("pass"), asm.Return())
}

func attach(host *lab.Host, device string, instructions asm.Instructions) error {
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, Instructions: instructions, License: "Apache-2.0"})
	if err != nil {
		return err
	}
	defer program.Close()
	return host.Do(func() error {
		link, err := netlink.LinkByName(device)
		if err != nil {
			return err
		}
		index := link.Attrs().Index
		hook := &netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: index, Parent: netlink.HANDLE_CLSACT, Handle: netlink.MakeHandle(0xffff, 0)}}
		if err := netlink.QdiscAdd(hook); err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("adding clsact to %s of %s: %w", device, host, err)
		}
		const last = 0xffff
		return netlink.FilterAdd(&netlink.BpfFilter{
			FilterAttrs: netlink.FilterAttrs{LinkIndex: index, Parent: netlink.HANDLE_MIN_INGRESS, Priority: last, Protocol: unix.ETH_P_ALL},
			Fd:          program.FD(), Name: "sink", DirectAction: true,
		})
	})
}
