package fastpath

import (
	"errors"
	"fmt"
	"sync"

	"github.com/cilium/ebpf"
)

// mirror keeps a kernel map equal to the entries that it is given. It may be given them before there is a map.
type mirror[K, V comparable] struct {
	mu     sync.Mutex
	wanted map[K]V
	// kernel is nil until bind, and again after a write has failed.
	kernel *ebpf.Map
	// failed hears of that. It must not block.
	failed func()
}

func (m *mirror[K, V]) set(key K, value V) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if old, found := m.wanted[key]; found && old == value {
		return
	}
	if m.wanted == nil {
		m.wanted = map[K]V{}
	}
	if m.wanted[key] = value; m.kernel != nil {
		m.check(m.kernel.Put(&key, &value))
	}
}

func (m *mirror[K, V]) get(key K) V {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.wanted[key]
}

func (m *mirror[K, V]) remove(key K) {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, found := m.wanted[key]
	if delete(m.wanted, key); found && m.kernel != nil {
		m.check(m.erase(key))
	}
}

// replace makes these the only entries.
func (m *mirror[K, V]) replace(entries map[K]V) {
	for key, value := range entries {
		m.set(key, value)
	}
	m.mu.Lock()
	var extra []K
	for key := range m.wanted {
		if _, stays := entries[key]; !stays {
			extra = append(extra, key)
		}
	}
	m.mu.Unlock()
	for _, key := range extra {
		m.remove(key)
	}
}

func (m *mirror[K, V]) erase(key K) error {
	if m.kernel.Type() == ebpf.Array {
		return m.kernel.Put(&key, new(V))
	}
	if err := m.kernel.Delete(&key); !errors.Is(err, ebpf.ErrKeyNotExist) {
		return err
	}
	return nil
}

func (m *mirror[K, V]) check(err error) {
	if err != nil {
		m.kernel = nil
		m.failed()
	}
}

// bind writes what differs in a map, unless it has been kept equal.
func (m *mirror[K, V]) bind(kernel *ebpf.Map, failed func()) (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.kernel == kernel {
		return nil
	}
	m.kernel, m.failed = kernel, failed
	found, err := readAll[K, V](kernel)
	var zero V
	for key, value := range found {
		if _, wanted := m.wanted[key]; !wanted && err == nil && (value != zero || kernel.Type() != ebpf.Array) {
			err = m.erase(key)
		}
	}
	for key, value := range m.wanted {
		if held, ok := found[key]; err == nil && (!ok || held != value) {
			err = kernel.Put(&key, &value)
		}
	}
	if err != nil {
		m.kernel = nil
		return fmt.Errorf("write %d entries to %s, which holds %d: %w", len(m.wanted), kernel, kernel.MaxEntries(), err)
	}
	return nil
}

func readAll[K comparable, V any](kernel *ebpf.Map) (map[K]V, error) {
	all, entries := map[K]V{}, kernel.Iterate()
	for {
		var key K
		var value V
		if !entries.Next(&key, &value) {
			return all, entries.Err()
		}
		all[key] = value
	}
}
