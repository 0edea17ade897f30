package bgp

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	wire "github.com/osrg/gobgp/v3/pkg/packet/bgp"

	"github.com/edgelb/edgelb/edge/model"
	"github.com/edgelb/edgelb/test/isolate"
)

func TestMain(m *testing.M) { isolate.Main(m) }

const patience = 30 * time.Second

// scriptedRouter does what BIRD and FRR cannot be made to; the end-to-end tests use those.
type scriptedRouter struct {
	t        *testing.T
	listener *net.TCPListener
	conn     net.Conn
	speaker  *Speaker
	session  model.Session
	changes  atomic.Int64
}

func newScriptedRouter(t *testing.T) *scriptedRouter {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	address := listener.Addr().(*net.TCPAddr).AddrPort()
	r := &scriptedRouter{t: t, listener: listener, session: model.Session{
		SessionConfig: model.SessionConfig{Name: "rack", Address: address.Addr(), Port: address.Port(), ASN: 65000, LocalASN: 65010},
		Routes:        []model.Route{{Prefix: netip.MustParsePrefix("203.0.113.1/32")}},
	}}
	r.speaker = New(Config{Log: slog.New(slog.DiscardHandler), Node: "edge", Changed: func() { r.changes.Add(1) }})
	t.Cleanup(func() {
		_ = listener.Close()
		r.hangUp()
		r.speaker.Close(false)
	})
	return r
}

func (r *scriptedRouter) apply() { r.speaker.Set(Desired{Sessions: []model.Session{r.session}}) }

func (r *scriptedRouter) hangUp() {
	if r.conn != nil {
		_ = r.conn.Close()
	}
}

// accept returns the speaker's OPEN.
func (r *scriptedRouter) accept() *wire.BGPOpen {
	r.t.Helper()
	r.hangUp()
	_ = r.listener.SetDeadline(time.Now().Add(patience))
	var err error
	if r.conn, err = r.listener.Accept(); err != nil {
		r.t.Fatal(err)
	}
	_ = r.conn.SetDeadline(time.Now().Add(patience))
	return r.read().Body.(*wire.BGPOpen)
}

// establish reads up to End-of-RIB.
func (r *scriptedRouter) establish(capabilities ...wire.ParameterCapabilityInterface) *wire.BGPOpen {
	r.t.Helper()
	open := r.accept()
	r.write(encode(routerOpen(65000, capabilities...)), encode(wire.NewBGPKeepAliveMessage()))
	for {
		if end, _ := r.readUpdate().IsEndOfRib(); end {
			return open
		}
	}
}

func routerOpen(asn uint32, capabilities ...wire.ParameterCapabilityInterface) *wire.BGPMessage {
	capabilities = append(capabilities, wire.NewCapFourOctetASNumber(asn))
	return wire.NewBGPOpenMessage(twoByteASN(asn), 90, "192.0.2.1",
		[]wire.OptionParameterInterface{wire.NewOptionParameterCapability(capabilities)})
}

func encode(message *wire.BGPMessage) []byte {
	data, err := message.Serialize()
	if err != nil {
		panic(err)
	}
	return data
}

// frame puts a valid header before any body.
func frame(messageType uint8, body ...byte) []byte {
	length := wire.BGP_HEADER_LENGTH + len(body)
	return slices.Concat(marker, []byte{byte(length >> 8), byte(length), messageType}, body)
}

func (r *scriptedRouter) write(data ...[]byte) {
	r.t.Helper()
	if _, err := r.conn.Write(slices.Concat(data...)); err != nil {
		r.t.Fatal(err)
	}
}

// read returns nil when the speaker has closed the connection.
func (r *scriptedRouter) read() *wire.BGPMessage {
	r.t.Helper()
	data := make([]byte, wire.BGP_HEADER_LENGTH)
	if _, err := io.ReadFull(r.conn, data); errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		r.t.Fatal(err)
	}
	body := make([]byte, int(data[16])<<8+int(data[17])-len(data))
	if _, err := io.ReadFull(r.conn, body); err != nil {
		r.t.Fatal(err)
	}
	message, err := wire.ParseBGPMessage(append(data, body...))
	if err != nil {
		r.t.Fatal(err)
	}
	return message
}

func (r *scriptedRouter) readUpdate() *wire.BGPUpdate {
	r.t.Helper()
	for message := r.read(); message != nil; message = r.read() {
		if update, ok := message.Body.(*wire.BGPUpdate); ok {
			return update
		}
	}
	r.t.Fatal("the speaker closed the connection")
	return nil
}

// lastWords returns the code and subcode of the speaker's NOTIFICATION, or zeros if it closes without one.
func (r *scriptedRouter) lastWords() [2]uint8 {
	r.t.Helper()
	defer r.hangUp()
	for message := r.read(); message != nil; message = r.read() {
		if n, ok := message.Body.(*wire.BGPNotification); ok {
			return [2]uint8{n.ErrorCode, n.ErrorSubcode}
		}
	}
	return [2]uint8{}
}

// await waits until some session has the state, and the text in its error.
func (r *scriptedRouter) await(state State, text string) SessionStatus {
	r.t.Helper()
	return r.awaitStatus(fmt.Sprintf("%s with %q", state, text), func(s SessionStatus) bool {
		return s.State == state && strings.Contains(s.LastError, text)
	})
}

func (r *scriptedRouter) awaitStatus(what string, wanted func(SessionStatus) bool) SessionStatus {
	r.t.Helper()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		for _, status := range r.speaker.Status() {
			if wanted(status) {
				return status
			}
		}
	}
	r.t.Fatalf("status is %+v, want %s", r.speaker.Status(), what)
	return SessionStatus{}
}
