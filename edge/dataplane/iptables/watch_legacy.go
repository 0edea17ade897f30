package iptables

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/model"
)

// legacyWatcher follows tables of iptables-legacy, which has no generation. A
// table's size and layout cost nothing to read and show most changes. Its
// checksum shows the rest, and is taken as often as a small budget allows.
type legacyWatcher struct {
	family  model.Family
	watched []table
	seen    map[table]legacyState
}

type legacyState struct {
	info     legacyInfo
	checksum uint32
	summed   bool
	nextSum  time.Time
}

// checksumRest is how many times longer than a checksum took the next one waits.
const checksumRest = 1000

func (w *legacyWatcher) changed() (bool, error) {
	used, err := legacyTables(w.family)
	if err != nil {
		return false, err
	}
	changed := false
	for _, t := range w.watched {
		if !slices.Contains(used, t) {
			continue
		}
		differs, err := w.look(t)
		if err != nil {
			return false, err
		}
		changed = changed || differs
	}
	return changed, nil
}

func (w *legacyWatcher) wrote(e edit) error {
	for t := range e {
		state := w.seen[t]
		state.summed = false
		w.seen[t] = state
		if _, err := w.look(t); err != nil {
			return err
		}
	}
	return nil
}

// look reports whether a table differs from the last look.
func (w *legacyWatcher) look(t table) (bool, error) {
	state := w.seen[t]
	info, err := readLegacyInfo(w.family, t)
	if err != nil {
		return false, err
	}
	differs := info != state.info
	state.info, state.summed = info, state.summed && !differs

	const smallTable = 256 << 10
	if start := time.Now(); info.size() < smallTable || start.After(state.nextSum) {
		checksum, err := legacyChecksum(w.family, info)
		switch {
		case errors.Is(err, unix.EAGAIN): // replaced between the two reads
			differs, state.summed = true, false
		case err != nil:
			return false, err
		default:
			differs = differs || state.summed && checksum != state.checksum
			state.checksum, state.summed = checksum, true
			state.nextSum = start.Add(min(checksumRest*time.Since(start), time.Minute))
		}
	}
	w.seen[t] = state
	return differs, nil
}

// legacyTables returns the tables that iptables-legacy has made in this namespace.
func legacyTables(family model.Family) ([]table, error) {
	names, err := os.ReadFile("/proc/thread-self/net/" + byFamily(family, "ip_tables_names", "ip6_tables_names"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var used []table
	for name := range strings.FieldsSeq(string(names)) {
		used = append(used, table(name))
	}
	return used, err
}

// The socket options and layouts of linux/netfilter_ipv4/ip_tables.h and its IPv6 twin.
const (
	optionGetInfo    = 64
	optionGetEntries = 65
	tableNameSize    = 32
	countersSize     = 16
	// entriesOffset is where the entries start in struct ipt_get_entries.
	entriesOffset = 40
)

// legacyInfo is struct ipt_getinfo: the name, the offsets of built-in chains, the rule count and the size.
type legacyInfo [84]byte

func (i legacyInfo) size() uint32 { return binary.NativeEndian.Uint32(i[len(i)-4:]) }

func readLegacyInfo(family model.Family, t table) (legacyInfo, error) {
	var info legacyInfo
	copy(info[:], t)
	err := legacyOption(family, optionGetInfo, info[:])
	return info, err
}

// legacyChecksum sums a table's rules without their counters.
func legacyChecksum(family model.Family, info legacyInfo) (uint32, error) {
	request := make([]byte, entriesOffset+int(info.size()))
	copy(request, info[:tableNameSize])
	binary.NativeEndian.PutUint32(request[tableNameSize:], info.size())
	if err := legacyOption(family, optionGetEntries, request); err != nil {
		return 0, err
	}
	lengthAt, countersAt := byFamily(family, 90, 142), byFamily(family, 96, 152)
	for entry := request[entriesOffset:]; len(entry) >= countersAt+countersSize; {
		clear(entry[countersAt : countersAt+countersSize])
		length := int(binary.NativeEndian.Uint16(entry[lengthAt:]))
		if length == 0 || length > len(entry) {
			break
		}
		entry = entry[length:]
	}
	return crc32.ChecksumIEEE(request), nil
}

// legacyOption calls getsockopt with a buffer that is both question and answer.
func legacyOption(family model.Family, option uintptr, buffer []byte) error {
	socket, err := unix.Socket(byFamily(family, unix.AF_INET, unix.AF_INET6), unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("reading %s-legacy: %w", programName(family), err)
	}
	defer unix.Close(socket)
	level, size := byFamily[uintptr](family, unix.SOL_IP, unix.SOL_IPV6), uint32(len(buffer))
	_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(socket), level, option,
		uintptr(unsafe.Pointer(&buffer[0])), uintptr(unsafe.Pointer(&size)), 0)
	if errno != 0 {
		return fmt.Errorf("reading %s-legacy: %w", programName(family), errno)
	}
	return nil
}
