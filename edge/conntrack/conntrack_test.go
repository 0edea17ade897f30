package conntrack

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/edgelb/edgelb/edge/internal/nl"
	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/test/netspace"
)

func translated(client, service, pod string, clientPort uint16) *Entry {
	from := netip.MustParseAddrPort(client)
	return &Entry{
		Original: Tuple{model.TCP, from, netip.MustParseAddrPort(service)},
		Reply:    Tuple{model.TCP, netip.MustParseAddrPort(pod), netip.AddrPortFrom(from.Addr(), clientPort)},
		Mark:     0x3f, Status: SeenReply | Assured, Timeout: time.Hour,
		State: Established, Flags: [2]TCPFlags{Liberal, Liberal},
	}
}

func TestEntriesSurviveTheKernel(t *testing.T) {
	space := netspace.New(t)
	var conn *Conn
	if err := space.Do(func() (err error) { conn, err = Open(); return err }); err != nil {
		t.Fatal(err)
	}
	defer conn.Close()

	plain := translated("198.51.100.1:1000", "203.0.113.1:80", "10.0.0.1:8080", 1000)
	proxied := translated("[2001:db8::1]:1000", "[2001:db8:100::1]:80", "[fd00::1]:8080", 2000)
	proxied.Offsets = Offsets{Sequence: [2]SequenceOffset{1: {0, 7, 7}}, ISN: 1, FirstTimestamp: 2, Timestamp: 3}
	zoned := &Entry{Original: plain.Reply.Reverse(), Reply: plain.Reply, ReplyZone: 9, Mark: 1, Timeout: time.Hour, State: Established}
	clashing := translated("198.51.100.1:1000", "203.0.113.2:80", "10.0.0.1:8080", 1000)

	var batch Batch
	for _, e := range []*Entry{plain, proxied, zoned, clashing} {
		batch.Create(e)
	}
	failed := map[int]error{}
	if err := conn.Run(&batch, func(i int, _ *Entry, err error) { failed[i] = err }); err != nil {
		t.Fatal(err)
	}
	if len(failed) != 1 || !errors.Is(failed[3], syscall.EEXIST) {
		t.Fatalf("failures are %v, want only the clash", failed)
	}
	if listed := space.Run(t, "", "conntrack", "-L", "--dst-nat"); !strings.Contains(listed, "dst=203.0.113.1 ") {
		t.Errorf("conntrack(8) does not list the entry as translated:\n%s", listed)
	}

	want := map[Tuple]*Entry{plain.Original: plain, proxied.Original: proxied}
	err := conn.Dump(Filter{Mark: 0x3f, Mask: 0x3f}, func(e *Entry) {
		batch.Delete(e)
		got := *e
		got.ID, got.Status, got.Timeout = 0, e.Status&(SeenReply|Assured), e.Timeout.Round(time.Minute)
		if want[e.Original] == nil || got != *want[e.Original] {
			t.Errorf("got %+v, want %+v", got, want[e.Original])
		}
	})
	if err != nil || batch.Len() != len(want) {
		t.Fatalf("listed %d entries: %v", batch.Len(), err)
	}

	batch.Get(plain.Original)
	batch.Get(zoned.Original)
	clear(failed)
	var zone uint16
	err = conn.Run(&batch, func(i int, e *Entry, err error) {
		if failed[i] = err; e != nil {
			zone = e.ReplyZone
		}
	})
	if err != nil || len(failed) != 2 || !errors.Is(failed[2], syscall.ENOENT) || zone != zoned.ReplyZone {
		t.Errorf("after deleting: results %v, zone %d, error %v", failed, zone, err)
	}
}

func FuzzDecode(f *testing.F) {
	var batch Batch
	batch.Create(translated("198.51.100.1:1000", "203.0.113.1:80", "10.0.0.1:8080", 1000))
	batch.Create(translated("[2001:db8::1]:1000", "[2001:db8:100::1]:80", "[fd00::1]:8080", 2000))
	f.Add(batch.out.Buffer)
	f.Fuzz(func(t *testing.T, datagram []byte) {
		_ = nl.Parse(datagram, eachEntry(func(e *Entry) {
			if !e.Reply.Source.IsValid() {
				t.Errorf("decoded an entry with no reply source: %+v", e)
			}
		}))
	})
}

// BenchmarkDump lists 20,000 entries. Its allocations must not grow with their number.
func BenchmarkDump(b *testing.B) {
	const entries = 20000
	var conn *Conn
	if err := netspace.New(b).Do(func() (err error) { conn, err = Open(); return err }); err != nil {
		b.Fatal(err)
	}
	defer conn.Close()
	var batch Batch
	for port := range uint16(entries) {
		batch.Create(translated(fmt.Sprint("198.51.100.1:", port+1), "203.0.113.1:80", "10.0.0.1:8080", port+1))
	}
	if err := conn.Run(&batch, func(_ int, _ *Entry, err error) { b.Fatal(err) }); err != nil {
		b.Fatal(err)
	}
	b.ReportAllocs()
	for b.Loop() {
		listed := 0
		if err := conn.Dump(Filter{}, func(*Entry) { listed++ }); err != nil || listed != entries {
			b.Fatalf("listed %d of %d entries: %v", listed, entries, err)
		}
	}
}
