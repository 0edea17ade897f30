package bgp

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// settleTime merges bursts of events, and lets a default route that is deleted and added again pass unseen.
const settleTime = 500 * time.Millisecond

// watchNetwork calls changed after links, addresses or default routes have changed, until stop is called.
func watchNetwork(log *slog.Logger, changed func()) (stop func()) {
	ctx, stop := context.WithCancel(context.Background())
	events := newSignal()
	go func() {
		for {
			err := subscribe(ctx, events)
			if ctx.Err() != nil {
				return
			}
			// An overflow only loses events, and subscribing again raises one.
			if !errors.Is(err, unix.ENOBUFS) {
				log.Warn("cannot follow changes of the node's addresses and gateways", "error", err)
				time.Sleep(lastRetry)
			}
		}
	}()
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-events:
				time.Sleep(settleTime)
				changed()
			}
		}
	}()
	return stop
}

func subscribe(ctx context.Context, events signal) error {
	conn, err := netlink.Dial(unix.NETLINK_ROUTE, &netlink.Config{
		Groups: unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR |
			unix.RTMGRP_IPV4_ROUTE | unix.RTMGRP_IPV6_ROUTE,
	})
	events.raise()
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(time.Now()) })()
	for {
		messages, err := conn.Receive()
		if err != nil {
			return err
		}
		if slices.ContainsFunc(messages, canMoveRouter) {
			events.raise()
		}
	}
}

// canMoveRouter leaves out routes other than default ones, of which a node has thousands.
func canMoveRouter(message netlink.Message) bool {
	const prefixLengthOffset = 1
	isRoute := message.Header.Type == unix.RTM_NEWROUTE || message.Header.Type == unix.RTM_DELROUTE
	return !isRoute || len(message.Data) > prefixLengthOffset && message.Data[prefixLengthOffset] == 0
}
