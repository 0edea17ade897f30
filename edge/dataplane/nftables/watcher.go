package nftables

import (
	"encoding/binary"
	"errors"
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"
)

// watcher learns from the kernel's events when someone else touches edgelb's
// tables, so an idle agent never has to read them.
type watcher struct {
	events *socket
	// touched and rulesTouched last until reset.
	touched, rulesTouched bool
}

const eventBufferSize = 4 << 20

// newWatcher ignores what is written through the socket with the given port.
func newWatcher(ownPort uint32) (*watcher, error) {
	events, err := openSocket()
	if err != nil {
		return nil, err
	}
	const portOffset = 12 // of nlmsg_pid; the filter reads it as big-endian
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: portOffset},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: binary.BigEndian.Uint32(binary.NativeEndian.AppendUint32(nil, ownPort)), Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: 0},
		{Code: unix.BPF_RET | unix.BPF_K, K: receiveSize},
	}
	if err := errors.Join(
		unix.SetsockoptSockFprog(events.fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}),
		unix.SetsockoptInt(events.fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, eventBufferSize),
		unix.SetsockoptInt(events.fd, unix.SOL_NETLINK, unix.NETLINK_ADD_MEMBERSHIP, unix.NFNLGRP_NFTABLES),
	); err != nil {
		return nil, errors.Join(fmt.Errorf("listen for nftables events: %w", err), events.close())
	}
	return &watcher{events: events}, nil
}

// read takes in the queued events, of which the given number of transactions are ours.
func (w *watcher) read(ours int) {
	transactions, ourTable, rules := 0, false, false
	err := w.events.drain(func(message syscall.NetlinkMessage) {
		kind := message.Header.Type & 0xff
		if kind == unix.NFT_MSG_NEWGEN { // ends a transaction
			if ourTable {
				transactions++
			}
			ourTable = false
		} else if attributesOf(message).text(unix.NFTA_TABLE_NAME) == TableName {
			ourTable, rules = true, rules || kind == unix.NFT_MSG_NEWRULE
		}
	})
	foreign := transactions > ours || ourTable && err == nil
	// After lost events nothing is known, so the tables are compared.
	w.touched = w.touched || foreign || err != nil
	w.rulesTouched = w.rulesTouched || foreign && rules
}

// expectOne runs a function that has nft commit one transaction.
func (w *watcher) expectOne(run func() error) error {
	w.read(0)
	err := run()
	w.read(1)
	return err
}

func (w *watcher) drifted() bool {
	w.read(0)
	return w.touched
}

// reset forgets the past, and reports whether someone wrote a rule in it.
func (w *watcher) reset() bool {
	w.read(0)
	rulesTouched := w.rulesTouched
	w.touched, w.rulesTouched = false, false
	return rulesTouched
}

func (w *watcher) close() error { return w.events.close() }
