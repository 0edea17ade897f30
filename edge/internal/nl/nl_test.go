package nl

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/mdlayher/netlink"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/test/netspace"
)

func openIn(t *testing.T, space *netspace.Space, open func() (*Conn, error)) (c *Conn) {
	t.Helper()
	if err := space.Do(func() (err error) { c, err = open(); return err }); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}

func netfilter() (*Conn, error) { return Open(unix.NETLINK_NETFILTER) }

func listener(queue int, filter []bpf.Instruction) func() (*Conn, error) {
	return func() (*Conn, error) { return Listen(unix.NETLINK_NETFILTER, queue, filter, unix.NFNLGRP_NFTABLES) }
}

func changeTables(c *Conn, kind uint16, names ...string) error {
	var e Encoder
	e.Request(Header{Type: unix.NFNL_MSG_BATCH_BEGIN, Resource: unix.NFNL_SUBSYS_NFTABLES}, nil)
	for _, name := range names {
		e.Request(NFTables(kind, 0, unix.NFPROTO_IPV4), func() { e.Text(unix.NFTA_TABLE_NAME, name) })
	}
	e.Request(Header{Type: unix.NFNL_MSG_BATCH_END, Resource: unix.NFNL_SUBSYS_NFTABLES}, nil)
	return c.Exchange(e.Buffer, func(Message) {})
}

func addTables(t *testing.T, c *Conn, names ...string) {
	t.Helper()
	if err := changeTables(c, unix.NFT_MSG_NEWTABLE, names...); err != nil {
		t.Fatal(err)
	}
}

func collectTables(names *[]string) func(Message) {
	return func(m Message) {
		if m.Header.Type&0xff == unix.NFT_MSG_NEWTABLE {
			*names = append(*names, m.Netfilter().Text(unix.NFTA_TABLE_NAME))
		}
	}
}

// manyTables is more than a datagram, a dump's part and a default buffer hold.
func manyTables() (names []string) {
	for i := range 2000 {
		names = append(names, fmt.Sprintf("t%0250d", i))
	}
	return names
}

func TestLargeBatchesAndDumpsArriveWhole(t *testing.T) {
	c, want := openIn(t, netspace.New(t), netfilter), manyTables()
	addTables(t, c, want...)
	// So many refusals overflow the queue, and must neither hide the cause nor reach the next exchange.
	if err := changeTables(c, unix.NFT_MSG_DELTABLE, slices.Repeat([]string{"missing"}, 2000)...); !errors.Is(err, unix.ENOENT) {
		t.Errorf("deleting missing tables gave %v, want ENOENT", err)
	}

	var request Encoder
	request.Request(NFTables(unix.NFT_MSG_GETTABLE, unix.NLM_F_DUMP, unix.NFPROTO_IPV4), nil)
	var got []string
	if err := c.Exchange(request.Buffer, collectTables(&got)); err != nil || !slices.Equal(got, want) {
		t.Errorf("listed %d of %d tables: %v", len(got), len(want), err)
	}
}

func TestFiltersChooseBySender(t *testing.T) {
	space := netspace.New(t)
	ours, theirs := openIn(t, space, netfilter), openIn(t, space, netfilter)
	wanted := map[*Conn][]string{
		openIn(t, space, listener(1<<20, nil)):                 {"ours", "theirs"},
		openIn(t, space, listener(1<<20, OnlyFrom(ours.Port))): {"ours"},
		openIn(t, space, listener(1<<20, NotFrom(ours.Port))):  {"theirs"},
	}
	addTables(t, ours, "ours")
	addTables(t, theirs, "theirs")

	for events, want := range wanted {
		var got []string
		if err := events.Receive(math.MaxInt, collectTables(&got)); err != nil || !slices.Equal(got, want) {
			t.Errorf("got %v and %v, want %v", got, err, want)
		}
	}
}

func TestLostEventsAreReportedOnce(t *testing.T) {
	for name, row := range map[string]struct{ queue, limit int }{"a short queue": {8 << 10, math.MaxInt}, "a low limit": {8 << 20, 3}} {
		t.Run(name, func(t *testing.T) {
			space := netspace.New(t)
			events := openIn(t, space, listener(row.queue, nil))
			addTables(t, openIn(t, space, netfilter), manyTables()...)

			first, second := events.Receive(row.limit, func(Message) {}), events.Receive(math.MaxInt, func(Message) {})

			if !errors.Is(first, unix.ENOBUFS) || second != nil {
				t.Errorf("got %v and then %v, want ENOBUFS and then none", first, second)
			}
		})
	}
}

func FuzzEncoderAgreesWithTheLibrary(f *testing.F) {
	f.Add([]byte{1, 2, 3}, "name", uint32(0x01020304))
	f.Fuzz(func(t *testing.T, value []byte, text string, n uint32) {
		var own Encoder
		own.Nested(1, func() { own.Bytes(2, value...); own.Text(3, text) })
		own.Uint16(4, uint16(n))
		own.Uint32(5, n)

		library := netlink.NewAttributeEncoder()
		library.ByteOrder = binary.BigEndian
		library.Nested(1, func(in *netlink.AttributeEncoder) error { in.Bytes(2, value); in.String(3, text); return nil })
		library.Uint16(4, uint16(n))
		library.Uint32(5, n)
		if want, err := library.Encode(); err == nil && !bytes.Equal(own.Buffer, want) {
			t.Errorf("got %x, want %x", own.Buffer, want)
		}
	})
}

func FuzzAttributesAgreeWithTheLibrary(f *testing.F) {
	var seed Encoder
	seed.Nested(1, func() { seed.Text(2, "name") })
	seed.Bytes(3, 7)
	f.Add(seed.Buffer)
	f.Add(seed.Buffer[:9])
	f.Fuzz(func(t *testing.T, data []byte) {
		_ = Parse(data, func(m Message) { _, _ = m.Err(), m.Netfilter() })
		library, err := netlink.NewAttributeDecoder(data)
		for kind, value := range Attributes(data).All() {
			if err == nil && (!library.Next() || library.Type() != kind || !bytes.Equal(library.Bytes(), value)) {
				t.Fatalf("got %d: %x, want %d: %x", kind, value, library.Type(), library.Bytes())
			}
		}
	})
}
