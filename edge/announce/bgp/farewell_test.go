package bgp

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"regexp"
	"syscall"
	"testing"
	"time"

	wire "github.com/osrg/gobgp/v3/pkg/packet/bgp"

	"github.com/edgelb/edgelb/edge/model"
)

func nft(t *testing.T, format string, args ...any) []byte {
	t.Helper()
	output, err := exec.Command("nft", fmt.Sprintf(format, args...)).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return output
}

// When the node has lost its address, the router's acknowledgements no longer arrive.
func TestASessionEndsThoughTCPHoldsBackItsNotification(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		restartTime, wait time.Duration
		want              error
	}{
		"a reset takes its place":                     {0, patience, syscall.ECONNRESET},
		"but not if the router would keep the routes": {time.Minute, 3 * partingTimeout, os.ErrDeadlineExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newScriptedRouter(t)
			r.session.RestartTime = c.restartTime
			r.apply()
			r.establish(wire.NewCapGracefulRestart(false, false, 60, nil))

			table := fmt.Sprint("ip mute", r.session.Port)
			nft(t, "table %s { chain in { type filter hook input priority 0; tcp sport %d counter drop; }; }", table, r.session.Port)
			defer nft(t, "delete table %s", table)
			r.session.Routes = append(r.session.Routes, model.Route{Prefix: netip.MustParsePrefix("203.0.113.2/32")})
			r.apply()
			r.readUpdate()
			// The third acknowledgement answers a retransmission after a timeout, which leaves a window of one segment.
			timedOut := regexp.MustCompile(`packets ([3-9]|\d\d+) `)
			r.awaitStatus("a retransmission", func(SessionStatus) bool { return timedOut.Match(nft(t, "list table %s", table)) })

			r.speaker.Set(Desired{})
			_ = r.conn.SetReadDeadline(time.Now().Add(c.wait))
			if _, err := r.conn.Read(make([]byte, 1)); !errors.Is(err, c.want) {
				t.Errorf("the router's read ended with %v, want %v", err, c.want)
			}
		})
	}
}
