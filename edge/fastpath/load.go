package fastpath

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/conntrack"
	"github.com/edgelb/edgelb/edge/dataplane/routing"
	"github.com/edgelb/edgelb/edge/fastpath/bpf"
	"github.com/edgelb/edgelb/edge/model"
)

// Preload loads and pins the programs, for an agent that lacks the rights to.
func Preload(root string) error {
	store := bpf.Store(root)
	if !store.Usable() {
		return notAStore(store)
	}
	loaded, err := load(store)
	if err != nil {
		return err
	}
	return loaded.Close()
}

func notAStore(store bpf.Store) error {
	return fmt.Errorf("%s is not a BPF file system; %w", store, model.Fix("on the node, run: mount -t bpf bpf /sys/fs/bpf"))
}

// load prefers the pinned programs.
func load(store bpf.Store) (*bpf.Loaded, error) {
	loaded, err := store.Open()
	if errors.Is(err, fs.ErrNotExist) {
		loadConntrack()
		loaded, err = store.Load()
	}
	if err == nil {
		return loaded, fitsRoutes(loaded)
	}
	switch {
	case !hasConntrackFunctions():
		return nil, fmt.Errorf("the kernel does not let eBPF programs read conntrack; %w", model.Fix("use Linux 6.1 or later, built with BTF"))
	case !isForbidden(err):
		return nil, fmt.Errorf("the kernel refused the program: %w", err)
	case !store.Usable():
		return nil, fmt.Errorf("loading the program is not permitted, and %w", notAStore(store))
	}
	return nil, fmt.Errorf("the program is not in %s, and loading it is not permitted; %w", store,
		model.Fix("read the log of the container load-fast-path, or run `edgelb load-fast-path` as root"))
}

func chooserOf(loaded *bpf.Loaded) (routing.Program, error) {
	id, err := programID(loaded.EdgelbChoose)
	return routing.Program{FD: loaded.EdgelbChoose.FD(), ID: id}, err
}

// fitsRoutes closes the programs if the kernel would refuse every Direct route that had one.
func fitsRoutes(loaded *bpf.Loaded) error {
	chooser, err := chooserOf(loaded)
	if err == nil {
		err = chooser.TryOnRoute()
	}
	if err != nil {
		return errors.Join(err, loaded.Close())
	}
	return nil
}

// isForbidden tries a right that only the loader has, since err seldom tells. Without those rights
// conntrack's functions seem to be missing, and the verifier rejects what it otherwise accepts.
func isForbidden(err error) bool {
	var modules btf.HandleIterator
	if modules.Next() {
		_ = modules.Handle.Close()
	}
	return errors.Is(errors.Join(err, modules.Err()), unix.EPERM)
}

// loadConntrack has the kernel load the module, as it does at a first request. A failure shows in what follows.
func loadConntrack() {
	if conn, err := conntrack.Open(); err == nil {
		_ = conn.Dump(conntrack.Filter{Mark: ^uint32(0), Mask: ^uint32(0)}, func(*conntrack.Entry) {})
		conn.Close()
	}
}

func hasConntrackFunctions() bool {
	types := btf.NewCache()
	spec, err := types.Module("nf_conntrack")
	if err != nil {
		spec, err = types.Kernel()
	}
	var function *btf.Func
	return err == nil && spec.TypeByName("bpf_ct_change_timeout", &function) == nil
}
