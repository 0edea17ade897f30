package nftables

import (
	"fmt"
	"math"

	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/internal/nl"
)

// watcher learns from the kernel's events when someone else touches edgelb's
// tables, so an idle agent never has to read them.
type watcher struct {
	events *nl.Conn
	// touched and rulesTouched last until reset.
	touched, rulesTouched bool
}

const eventQueue = 4 << 20

// newWatcher ignores what is written through the socket with the given port.
func newWatcher(ownPort uint32) (*watcher, error) {
	events, err := nl.Listen(unix.NETLINK_NETFILTER, eventQueue, nl.NotFrom(ownPort), unix.NFNLGRP_NFTABLES)
	if err != nil {
		return nil, fmt.Errorf("listen for nftables events: %w", err)
	}
	return &watcher{events: events}, nil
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

func (w *watcher) close() error { return w.events.Close() }
