package nftables

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/internal/nl"
)

// watcher learns from the kernel's events when someone else touches edgelb's
// tables, so an idle agent never has to read them.
type watcher struct {
	events *nl.Conn
	kernel *socket
	// touched and rulesTouched last until reset.
	touched, rulesTouched bool
}

const (
	eventQueue = 4 << 20
	// These are in bytes: a few thousand elements. A slice is less, so that others' writes beside it are not taken for drift.
	largeScript = 32 << 10
	largeBatch  = 128 << 10
)

// newWatcher ignores what is written through the given socket.
func newWatcher(kernel *socket) (*watcher, error) {
	events, err := nl.Listen(unix.NETLINK_NETFILTER, eventQueue, nl.NotFrom(kernel.conn.Port), unix.NFNLGRP_NFTABLES)
	if err != nil {
		return nil, fmt.Errorf("listen for nftables events: %w", err)
	}
	return &watcher{events: events, kernel: kernel}, nil
}

// read takes in the queued events, of which the given number of transactions are ours.
func (w *watcher) read(ours int) {
	transactions, ourTable, rules := 0, false, false
	err := w.events.Receive(math.MaxInt, func(message nl.Message) {
		kind := message.Header.Type & 0xff
		if kind == unix.NFT_MSG_NEWGEN { // ends a transaction
			if ourTable {
				transactions++
			}
			ourTable = false
		} else if message.Netfilter().Text(unix.NFTA_TABLE_NAME) == TableName {
			ourTable, rules = true, rules || kind == unix.NFT_MSG_NEWRULE
		}
	})
	foreign := transactions > ours || ourTable && err == nil
	// After lost events nothing is known, so the tables are compared.
	w.touched = w.touched || foreign || err != nil
	w.rulesTouched = w.rulesTouched || foreign && rules
}

// runNFT runs a function that has nft commit one transaction of so many bytes.
func (w *watcher) runNFT(size int, run func() error) error {
	if size > largeScript {
		return w.unheard(1, run)
	}
	w.read(0)
	err := run()
	w.read(1)
	return err
}

func (w *watcher) commit(b *batch) error {
	if len(b.Buffer) > largeBatch {
		return w.unheard(0, func() error { return w.kernel.commit(b) })
	}
	return w.kernel.commit(b)
}

// unheard makes one transaction with no listener. For a listener the kernel builds an event of
// 8 KiB for every element, and holds them all until the commit ends. The generation tells
// whether anyone else wrote meanwhile.
func (w *watcher) unheard(byNFT uint32, write func() error) error {
	before, err := w.kernel.otherCommits()
	if err = cmp.Or(err, w.events.Subscribe(unix.NFNLGRP_NFTABLES, false)); err == nil {
		err = write()
	}
	joinErr := w.events.Subscribe(unix.NFNLGRP_NFTABLES, true)
	after, readErr := w.kernel.otherCommits()
	w.touched = w.touched || after != before+byNFT
	return errors.Join(err, joinErr, readErr)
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

func (w *watcher) close() error { return w.events.Close() }
