package flows

import (
	"github.com/edgelb/edgelb/edge/flows/conntrack"
)

// shadowZone is the conntrack zone of the reply direction of shadows. No packet is ever in it.
const shadowZone = 0xed6e

func isShadow(e *conntrack.Entry) bool { return e.ReplyZone == shadowZone && e.OriginalZone == 0 }

// isClosed reports whether a TCP connection was reset, or closed from both sides.
func isClosed(e *conntrack.Entry) bool {
	return e.State >= conntrack.LastAck && e.State <= conntrack.Closed
}
