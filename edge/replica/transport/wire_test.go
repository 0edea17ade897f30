package transport

import (
	"bytes"
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgelb/edgelb/edge/conntrack"
	"github.com/edgelb/edgelb/edge/model"
)

func tuple(protocol model.Protocol, source, destination string) conntrack.Tuple {
	return conntrack.Tuple{Protocol: protocol, Source: netip.MustParseAddrPort(source), Destination: netip.MustParseAddrPort(destination)}
}

func sampleMessages() []Message {
	four := Flow{
		Key:         tuple(model.TCP, "198.51.100.1:1000", "203.0.113.1:80"),
		Translation: Translation{Pod: netip.MustParseAddrPort("10.0.0.1:8080"), ClientPort: 1001},
		Generation:  1234, Lease: time.Hour, Flags: Assured | PodClosed,
	}
	six := Flow{
		Key: tuple(model.UDP, "[2001:db8::1]:1000", "[2001:db8:100::1]:53"),
		Translation: Translation{Pod: netip.MustParseAddrPort("[fd00::1]:53"), ClientPort: 1000, Offsets: conntrack.Offsets{
			Sequence: [2]conntrack.SequenceOffset{{Position: 1, Before: 2, After: 3}, {Position: 4, Before: 5, After: 6}},
			ISN:      7, FirstTimestamp: 8, Timestamp: 9,
		}},
	}
	return []Message{
		{Open, four}, {Ended, four}, {Gone, six}, {Alive, four}, {Dead, six}, {Pin, Flow{Key: six.Key}}, {Unpin, Flow{Key: four.Key}}, {Kind: Copied},
	}
}

func encode(messages ...Message) (b []byte) {
	for _, m := range messages {
		b = m.Append(b)
	}
	return b
}

func TestMessagesSurviveAnySplit(t *testing.T) {
	want := sampleMessages()
	own := greeting{"edge1", 42}
	stream := slices.Concat(own.encode(), []byte{200, 0, 2, 1, 2}, encode(want...), encodePing(time.Second)) // with a kind from the future
	for split := range len(stream) {
		var got Batch
		rest, err := got.Parse(stream[:split])
		if err == nil {
			rest, err = got.Parse(slices.Concat(rest, stream[split:]))
		}
		if err != nil || len(rest) > 0 || !slices.Equal(got.Messages, want) || got.greeting != own || got.stamp != time.Second {
			t.Fatalf("split at %d: got %+v, %d bytes left, error %v", split, got, len(rest), err)
		}
	}
}

// Agents of two releases meet during every upgrade.
func TestWireFormatIsFixed(t *testing.T) {
	want := []byte{
		5, 0, 35, 6, 4, 198, 51, 100, 1, 3, 232, 203, 0, 113, 1, 0, 80, 10, 0, 0, 1, 31, 144, 3, 233,
		0, 0, 0, 0, 0, 0, 4, 210, 0, 0, 14, 16, 9,
		1, 0, 10, 1, 0, 0, 0, 0, 0, 0, 0, 7, 'e', 2, 0, 8, 0, 0, 0, 0, 0, 0, 0, 9, 3, 0, 0,
	}
	if got := slices.Concat(encode(sampleMessages()[0]), greeting{"e", 7}.encode(), encodePing(9), encode(Message{Kind: Copied})); !bytes.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestBadMessagesAreRefused(t *testing.T) {
	for name, c := range map[string]struct {
		stream []byte
		want   string
	}{
		"another version": {[]byte{byte(hello), 0, 1, 2}, "version 2"},
		"too long":        {[]byte{byte(Open), 255, 255}, "65535 bytes"},
		"cut short":       {[]byte{byte(Open), 0, 3, 6, 4, 1}, "malformed"},
		"trailing bytes":  {[]byte{byte(Copied), 0, 1, 0}, "malformed"},
		"odd address":     {[]byte{byte(Pin), 0, 8, 6, 1, 1, 0, 1, 1, 0, 1}, "malformed"},
		"odd protocol":    {encode(Message{Kind: Pin, Flow: Flow{Key: tuple(1, "192.0.2.1:1", "192.0.2.2:1")}}), "malformed"},
	} {
		if _, err := new(Batch).Parse(c.stream); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got error %v, want one with %q", name, err, c.want)
		}
	}
}

func FuzzParseMessages(f *testing.F) {
	for _, m := range sampleMessages() {
		f.Add(encode(m))
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		var batch, again Batch
		rest, err := batch.Parse(stream)
		if err != nil {
			return
		}
		if len(rest) >= headerLen+maxBodyLen {
			t.Errorf("%d bytes are left waiting", len(rest))
		}
		if _, err := again.Parse(encode(batch.Messages...)); err != nil || !slices.Equal(again.Messages, batch.Messages) {
			t.Errorf("%+v came back as %+v: %v", batch.Messages, again.Messages, err)
		}
	})
}

func TestTheQueueIsBounded(t *testing.T) {
	s := &Session{}
	s.ctx, s.Close = context.WithCancelCause(t.Context())
	s.Send(make([]byte, maxQueued-1))
	if s.Send(make([]byte, maxQueued)); s.Closed() {
		t.Error("a large full copy ended the session")
	}
	if s.Send([]byte{0}); !errors.Is(context.Cause(s.ctx), errTooSlow) {
		t.Errorf("past the bound, the session's end is %v", context.Cause(s.ctx))
	}
}
