package replica

import (
	"bytes"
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

func sampleMessages() []message {
	four := flow{
		key:         tuple(model.TCP, "198.51.100.1:1000", "203.0.113.1:80"),
		translation: translation{pod: netip.MustParseAddrPort("10.0.0.1:8080"), clientPort: 1001},
		born:        1234, lease: time.Hour, facts: proven | podClosed,
	}
	six := flow{
		key: tuple(model.UDP, "[2001:db8::1]:1000", "[2001:db8:100::1]:53"),
		translation: translation{pod: netip.MustParseAddrPort("[fd00::1]:53"), clientPort: 1000, offsets: conntrack.Offsets{
			Sequence: [2]conntrack.SequenceOffset{{Position: 1, Before: 2, After: 3}, {Position: 4, Before: 5, After: 6}},
			ISN:      7, FirstTimestamp: 8, Timestamp: 9,
		}},
	}
	return []message{
		{kind: kindHello, hello: hello{node: "edge1", epoch: 42}},
		{kind: kindOpen, flow: four}, {kind: kindEnded, flow: four}, {kind: kindGone, flow: six},
		{kind: kindPin, flow: flow{key: six.key}}, {kind: kindCopied}, {kind: kindPing, stamp: time.Second},
	}
}

func encode(messages ...message) (b []byte) {
	for _, m := range messages {
		b = m.appendTo(b)
	}
	return b
}

func TestMessagesSurviveAnySplit(t *testing.T) {
	want := sampleMessages()
	stream := append([]byte{200, 0, 2, 1, 2}, encode(want...)...) // after a kind from the future
	for split := range len(stream) {
		got, rest, err := parseMessages(nil, stream[:split])
		if err == nil {
			got, rest, err = parseMessages(got, slices.Concat(rest, stream[split:]))
		}
		if err != nil || len(rest) > 0 || !slices.Equal(got, want) {
			t.Fatalf("split at %d: got %+v, %d bytes left, error %v", split, got, len(rest), err)
		}
	}
}

// Agents of two releases meet during every upgrade.
func TestWireFormatIsFixed(t *testing.T) {
	want := []byte{
		5, 0, 35, 6, 4, 198, 51, 100, 1, 3, 232, 203, 0, 113, 1, 0, 80, 10, 0, 0, 1, 31, 144, 3, 233,
		0, 0, 0, 0, 0, 0, 4, 210, 0, 0, 14, 16, 9,
	}
	if got := encode(sampleMessages()[1]); !bytes.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestBadMessagesAreRefused(t *testing.T) {
	for name, c := range map[string]struct {
		stream []byte
		want   string
	}{
		"another version": {[]byte{byte(kindHello), 0, 1, 2}, "version 2"},
		"too long":        {[]byte{byte(kindOpen), 255, 255}, "65535 bytes"},
		"cut short":       {[]byte{byte(kindOpen), 0, 3, 6, 4, 1}, "malformed"},
		"trailing bytes":  {[]byte{byte(kindCopied), 0, 1, 0}, "malformed"},
		"odd address":     {[]byte{byte(kindPin), 0, 8, 6, 1, 1, 0, 1, 1, 0, 1}, "malformed"},
		"odd protocol":    {encode(message{kind: kindPin, flow: flow{key: tuple(1, "192.0.2.1:1", "192.0.2.2:1")}}), "malformed"},
	} {
		if _, _, err := parseMessages(nil, c.stream); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got error %v, want one with %q", name, err, c.want)
		}
	}
}

func FuzzParseMessages(f *testing.F) {
	for _, m := range sampleMessages() {
		f.Add(encode(m))
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		messages, rest, err := parseMessages(nil, stream)
		if err != nil {
			return
		}
		if len(rest) >= headerLen+maxBodyLen {
			t.Errorf("%d bytes are left waiting", len(rest))
		}
		if again, _, err := parseMessages(nil, encode(messages...)); err != nil || !slices.Equal(again, messages) {
			t.Errorf("%+v came back as %+v: %v", messages, again, err)
		}
	})
}
