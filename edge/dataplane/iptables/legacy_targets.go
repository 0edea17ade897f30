package iptables

import (
	"encoding/binary"
	"errors"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/model"
)

// IsOwnChain reports whether a chain is edgelb's.
func IsOwnChain(name string) bool { return strings.HasPrefix(name, chainPrefix) }

// EachLegacyTarget visits the target of each rule of iptables-legacy, with its
// data as the kernel holds it. It starts no process and creates no table.
func EachLegacyTarget(family model.Family, visit func(table, chain, target string, data []byte)) error {
	used, err := legacyTables(family)
	if err != nil {
		return err
	}
	for _, t := range used {
		info, entries, err := readLegacyEntries(family, t)
		if errors.Is(err, unix.EAGAIN) { // replaced between the two reads
			info, entries, err = readLegacyEntries(family, t)
		}
		if err != nil {
			return err
		}
		walkLegacy(family, info, entries, func(chain, target string, data []byte) { visit(string(t), chain, target, data) })
	}
	return nil
}

func readLegacyEntries(family model.Family, t table) (legacyInfo, []byte, error) {
	info, err := readLegacyInfo(family, t)
	if err != nil {
		return info, nil, err
	}
	request := make([]byte, entriesOffset+int(info.size()))
	copy(request, info[:tableNameSize])
	binary.NativeEndian.PutUint32(request[tableNameSize:], info.size())
	return info, request[entriesOffset:], legacyOption(family, optionGetEntries, request)
}

// builtInChains returns the chains that start at each offset of a table.
func (i legacyInfo) builtInChains() map[int]string {
	chains, hooks := map[int]string{}, binary.NativeEndian.Uint32(i[tableNameSize:])
	for hook, name := range []string{"PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"} {
		if hooks&(1<<hook) != 0 {
			chains[int(binary.NativeEndian.Uint32(i[tableNameSize+4+4*hook:]))] = name
		}
	}
	return chains
}

func walkLegacy(family model.Family, info legacyInfo, entries []byte, visit func(chain, target string, data []byte)) {
	// An entry gives its target's offset and then its own length. A target has a length, a name, a revision and data.
	const nameAt, revisionAt, dataAt = 2, 31, 32
	offsetsAt, builtIn, chain := byFamily(family, 88, 140), info.builtInChains(), ""
	for at := 0; at+offsetsAt+4 <= len(entries); {
		entry := entries[at:]
		start, end := int(binary.NativeEndian.Uint16(entry[offsetsAt:])), int(binary.NativeEndian.Uint16(entry[offsetsAt+2:]))
		if start+dataAt > end || end > len(entry) {
			return
		}
		if name, starts := builtIn[at]; starts {
			chain = name
		}
		target := entry[start:end]
		if name := unix.ByteSliceToString(target[nameAt:revisionAt]); name == "ERROR" {
			chain = unix.ByteSliceToString(target[dataAt:]) // this is how a user's chain starts
		} else {
			visit(chain, name, target[dataAt:])
		}
		at += end
	}
}
