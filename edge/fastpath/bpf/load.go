package bpf

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// Loaded is the programs and their maps, in the kernel.
type Loaded struct {
	ProgramsPrograms
	ProgramsMaps
}

// Close leaves in the kernel what is pinned or attached.
func (l *Loaded) Close() error {
	return errors.Join(l.ProgramsPrograms.Close(), l.ProgramsMaps.Close())
}

func assign(c *ebpf.Collection) (*Loaded, error) {
	defer c.Close()
	var l Loaded
	return &l, c.Assign(&l)
}

// Store is a mount of the BPF file system. In it, edgelb/DIGEST has one build's programs and maps, and edgelb/links what is attached.
type Store string

// Usable reports whether anything can be pinned there.
func (s Store) Usable() bool {
	var mount unix.Statfs_t
	return unix.Statfs(string(s), &mount) == nil && uint32(mount.Type) == unix.BPF_FS_MAGIC
}

func (s Store) folder() string { return filepath.Join(string(s), "edgelb") }

// Links is the folder for pinned links.
func (s Store) Links() string { return filepath.Join(s.folder(), "links") }

func (s Store) current() string {
	digest := sha256.Sum256(_ProgramsBytes)
	return filepath.Join(s.folder(), fmt.Sprintf("%x", digest[:8]))
}

// Open returns this build's pinned programs, or fs.ErrNotExist. It needs only CAP_BPF.
func (s Store) Open() (*Loaded, error) {
	if !s.Usable() {
		return nil, fs.ErrNotExist
	}
	folder := s.current()
	maps, mapsErr := openAll(filepath.Join(folder, "maps"), ebpf.LoadPinnedMap)
	programs, programsErr := openAll(filepath.Join(folder, "programs"), ebpf.LoadPinnedProgram)
	c := &ebpf.Collection{Maps: maps, Programs: programs}
	if err := errors.Join(mapsErr, programsErr); err != nil {
		c.Close()
		return nil, err
	}
	return assign(c)
}

func openAll[T any](folder string, open func(string, *ebpf.LoadPinOptions) (T, error)) (map[string]T, error) {
	entries, err := os.ReadDir(folder)
	all := map[string]T{}
	for _, entry := range entries {
		object, err := open(filepath.Join(folder, entry.Name()), nil)
		if err != nil {
			return all, err
		}
		all[entry.Name()] = object
	}
	return all, err
}

// Load puts new programs in the kernel and, if the store is usable, pins them in place of any others. They go on with those others' counters.
func (s Store) Load() (*Loaded, error) {
	spec, err := LoadPrograms()
	if err != nil {
		return nil, err
	}
	if err := spec.Variables[ProgramsVarExponential].Set(exponential()); err != nil {
		return nil, err
	}
	var options ebpf.CollectionOptions
	earlier, _ := filepath.Glob(filepath.Join(s.folder(), "*", "maps", ProgramsMapCounters))
	for _, path := range earlier {
		if counters, err := ebpf.LoadPinnedMap(path, nil); err == nil {
			defer counters.Close()
			if spec.Maps[ProgramsMapCounters].Compatible(counters) == nil {
				options.MapReplacements = map[string]*ebpf.Map{ProgramsMapCounters: counters}
			}
		}
	}
	c, err := ebpf.NewCollectionWithOptions(spec, options)
	if err != nil {
		return nil, err
	}
	if s.Usable() {
		if err := s.pin(c); err != nil {
			c.Close()
			return nil, fmt.Errorf("pin in %s: %w", s.folder(), err)
		}
	}
	return assign(c)
}

// pin ends with a rename, so Open finds all or nothing.
func (s Store) pin(c *ebpf.Collection) error {
	partial := filepath.Join(s.folder(), "partial")
	var err error
	// The earlier programs stay attached, and so keep their maps, until the agent replaces them.
	earlier, _ := filepath.Glob(filepath.Join(s.folder(), "*"))
	for _, path := range earlier {
		if path != s.Links() {
			err = errors.Join(err, os.RemoveAll(path))
		}
	}
	err = errors.Join(err, os.MkdirAll(filepath.Join(partial, "maps"), 0o700), os.MkdirAll(filepath.Join(partial, "programs"), 0o700))
	for name, m := range c.Maps {
		if filepath.Ext(name) == "" { // constants need no pin
			err = errors.Join(err, m.Pin(filepath.Join(partial, "maps", name)))
		}
	}
	for name, program := range c.Programs {
		err = errors.Join(err, program.Pin(filepath.Join(partial, "programs", name)))
	}
	if err != nil {
		return err
	}
	return os.Rename(partial, s.current())
}

// Clear removes all of edgelb's pins.
func (s Store) Clear() error {
	if !s.Usable() {
		return nil
	}
	return os.RemoveAll(s.folder())
}

// NewPins makes a map for the one entry of Loaded.Pins.
func NewPins(size uint32) (*ebpf.Map, error) {
	return ebpf.NewMap(&ebpf.MapSpec{Name: "edgelb_pins", Type: ebpf.LRUHash, KeySize: uint32(binary.Size(Flow{})), ValueSize: uint32(binary.Size(Pin{})), MaxEntries: size})
}

// exponential is the table of choice.h. Its last value gives the last step the mean that it has in the true distribution.
func exponential() (table [257]uint32) {
	const one = 1 << 28
	for i := range 256 {
		table[i] = uint32(math.Round(-math.Log1p(-float64(i)/256) * one))
	}
	table[256] = table[255] + 2*one
	return table
}
