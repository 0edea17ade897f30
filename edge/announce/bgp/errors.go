package bgp

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"

	wire "github.com/osrg/gobgp/v3/pkg/packet/bgp"
	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/edge/model"
)

// fault is our reason to end a session, with the NOTIFICATION that tells the router.
type fault struct {
	code, subcode uint8
	data          []byte
	text          string
}

func (f *fault) Error() string { return f.text }

func cease(subcode uint8, text string) *fault {
	return &fault{code: wire.BGP_ERROR_CEASE, subcode: subcode, text: text}
}

// subcodeBFDDown is from RFC 9384.
const subcodeBFDDown = 10

var (
	errExiting      = cease(wire.BGP_ERROR_SUB_ADMINISTRATIVE_SHUTDOWN, "the agent is stopping")
	errRemoved      = cease(wire.BGP_ERROR_SUB_PEER_DECONFIGURED, "the peer was removed")
	errReconfigured = cease(wire.BGP_ERROR_SUB_OTHER_CONFIGURATION_CHANGE, "the peer or the way to it changed")
	errRenewing     = cease(wire.BGP_ERROR_SUB_OTHER_CONFIGURATION_CHANGE, "the key or the hold time changed")
	errPathLost     = cease(subcodeBFDDown, "BFD declared the path to the router dead")

	errHungUp = fmt.Errorf("the router closed the connection; %w", model.Fix("check that it has this node as a neighbour"))
)

// notified is the router's reason to end a session.
type notified wire.BGPNotification

func (n *notified) Error() string {
	return "the router ended the session: " + n.reason()
}

func (n *notified) is(code, subcode uint8) bool {
	return n.ErrorCode == code && n.ErrorSubcode == subcode
}

func (n *notified) reason() string {
	switch {
	case n.ErrorCode == wire.BGP_ERROR_HOLD_TIMER_EXPIRED:
		return "it heard nothing from this node for the hold time"
	case n.is(wire.BGP_ERROR_OPEN_MESSAGE_ERROR, wire.BGP_ERROR_SUB_UNACCEPTABLE_HOLD_TIME):
		return "it does not accept this holdTimeSeconds"
	case n.is(wire.BGP_ERROR_OPEN_MESSAGE_ERROR, wire.BGP_ERROR_SUB_BAD_BGP_IDENTIFIER):
		return "it does not accept this node's router id"
	case n.is(wire.BGP_ERROR_CEASE, wire.BGP_ERROR_SUB_MAXIMUM_NUMBER_OF_PREFIXES_REACHED):
		return "this node announces more routes than the router's limit"
	case n.is(wire.BGP_ERROR_CEASE, wire.BGP_ERROR_SUB_ADMINISTRATIVE_SHUTDOWN):
		return "it was shut down there" + n.communication()
	case n.is(wire.BGP_ERROR_CEASE, wire.BGP_ERROR_SUB_ADMINISTRATIVE_RESET):
		return "it was reset there" + n.communication()
	case n.is(wire.BGP_ERROR_CEASE, wire.BGP_ERROR_SUB_PEER_DECONFIGURED):
		return "this node is no longer its neighbour"
	case n.is(wire.BGP_ERROR_CEASE, wire.BGP_ERROR_SUB_OTHER_CONFIGURATION_CHANGE):
		return "its configuration changed"
	case n.is(wire.BGP_ERROR_CEASE, subcodeBFDDown):
		return "its BFD declared the path dead"
	}
	return wire.NewNotificationErrorCode(n.ErrorCode, n.ErrorSubcode).String()
}

// communication returns the administrator's message (RFC 9003), quoted and cut to fit a status.
func (n *notified) communication() string {
	if len(n.Data) < 2 || int(n.Data[0]) != len(n.Data)-1 {
		return ""
	}
	return fmt.Sprintf(", with the message %.80q", n.Data[1:])
}

func isProtocolError(err error) bool {
	_, ours := errors.AsType[*fault](err)
	_, theirs := errors.AsType[*notified](err)
	return ours || theirs
}

func readError(err error, timeout time.Duration) error {
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return &fault{code: wire.BGP_ERROR_HOLD_TIMER_EXPIRED, text: fmt.Sprintf("the router sent nothing for %s", timeout)}
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, unix.ECONNRESET):
		return errHungUp
	}
	return err
}

func writeError(err error) error {
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return errors.New("the router has stopped reading")
	case errors.Is(err, unix.EPIPE), errors.Is(err, unix.ECONNRESET):
		return errHungUp
	}
	return err
}

// explain words an error for the status. The same cause must give the same
// words each time, so nothing in them may come from one connection.
func explain(err error, t target) error {
	if n, ok := errors.AsType[*notified](err); ok && n.is(wire.BGP_ERROR_OPEN_MESSAGE_ERROR, wire.BGP_ERROR_SUB_BAD_PEER_AS) {
		return fmt.Errorf("the router does not expect AS %d from %s; %w", t.localASN, t.local, model.Fix("check the EdgePeer's localASN"))
	}
	failure, ok := errors.AsType[*net.OpError](err)
	switch {
	case !ok:
		return err
	case errors.Is(err, unix.ECONNREFUSED):
		return fmt.Errorf("%s refuses connections to port %d; %w", t.router, t.port, model.Fix("check the address, and that BGP runs there"))
	case failure.Op == "dial" && (failure.Timeout() || errors.Is(err, unix.EHOSTUNREACH)):
		return fmt.Errorf("%s does not answer on port %d; %w", t.router, t.port, silenceHint(t))
	}
	return fmt.Errorf("the connection to %s failed: %w", t.router, failure.Err)
}

// silenceHint lists the causes of silence. TCP drops a segment with the wrong
// signature without a word, so a wrong key looks just like a dead router.
func silenceHint(t target) model.Fix {
	switch {
	case !t.onLink && (t.ttlSecurity || !t.internal()) && t.multihopTTL <= 1:
		return "it is not on one of this node's links, so check the address or set multihopTTL"
	case t.ttlSecurity:
		return "check the address and any MD5 key, and that the router has TTL security too"
	case t.password == "":
		return "check the address, and whether the router expects an MD5 key or ttlSecurity"
	case strings.HasSuffix(t.password, "\n"):
		return "the MD5 key ends in a newline, which the router's key is unlikely to have"
	}
	return "check the address, and that the router has the same MD5 key"
}
