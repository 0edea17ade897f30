package e2e

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/edgelb/edgelb/test/lab"
)

// A flow is a socket of lab.SecondClient that speaks only when it is told to, so its packets can be counted.
type flow struct {
	net.Conn
	protocol lab.Protocol
	service  fastPathService
	reader   *bufio.Reader
	pod      string
}

type flows []*flow

func (f *flow) String() string {
	return fmt.Sprintf("%s from %s to %s (%s)", f.protocol, f.LocalAddr(), f.RemoteAddr(), f.service.mode)
}

func (f *flow) source() netip.AddrPort { return netip.MustParseAddrPort(f.LocalAddr().String()) }

func (f *flow) destination() netip.AddrPort { return netip.MustParseAddrPort(f.RemoteAddr().String()) }

// ask takes one packet each way. It is an error if the pod changes, or sees another source than the client.
func (f *flow) ask(timeout time.Duration) error {
	var reply lab.Reply
	if f.protocol == lab.UDP {
		reply = lab.Exchange(f, timeout)
	} else if body, err := f.request(timeout, "GET / HTTP/1.1", nil); err != nil {
		reply.Err = err
	} else {
		reply.Err = json.Unmarshal(body, &reply)
	}
	switch {
	case reply.Err != nil:
		return reply.Err
	case reply.Client != f.source().Addr():
		return fmt.Errorf("%s saw the source %s", reply.Pod, reply.Client)
	case f.pod != "" && f.pod != reply.Pod:
		return fmt.Errorf("it moved from %s to %s", f.pod, reply.Pod)
	}
	f.pod = reply.Pod
	return nil
}

// request returns the body of the answer. The head is the request line and any headers.
func (f *flow) request(timeout time.Duration, head string, body []byte) ([]byte, error) {
	_ = f.SetDeadline(time.Now().Add(timeout))
	if _, err := f.Write(append(fmt.Appendf(nil, "%s\r\nHost: pod\r\nContent-Length: %d\r\n\r\n", head, len(body)), body...)); err != nil {
		return nil, err
	}
	response, err := http.ReadResponse(f.reader, nil)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return io.ReadAll(response.Body)
}

// echo has the pod return a datagram of random bytes.
func (f *flow) echo(size int) error {
	sent, received := make([]byte, size), make([]byte, size+1)
	_, _ = rand.Read(sent)
	copy(sent, lab.EchoPrefix)
	_ = f.SetDeadline(time.Now().Add(lab.Patience / 2))
	if _, err := f.Write(sent); err != nil {
		return err
	}
	n, err := f.Read(received)
	if err == nil && !bytes.Equal(received[:n], sent) {
		return errors.New("other bytes came back")
	}
	return err
}

func (fs flows) talk(t *testing.T, rounds int) {
	t.Helper()
	for range rounds {
		for _, f := range fs {
			if err := f.ask(lab.Patience / 2); err != nil {
				t.Fatalf("%s: %v", f, err)
			}
		}
	}
}

// packetsAtEdges is the least that so many rounds send through the edges. Direct's answers go round them.
func (fs flows) packetsAtEdges(rounds int) (packets int) {
	for _, f := range fs {
		if packets += rounds; f.service.mode == "DNAT" {
			packets += rounds
		}
	}
	return packets
}

// transferSize is well beyond the window that conntrack last saw.
const transferSize = 4 << 20

func (f *flow) download() error {
	body, err := f.request(lab.Patience, fmt.Sprintf("GET /download?bytes=%d HTTP/1.1", transferSize), nil)
	if err == nil && len(body) != transferSize {
		return fmt.Errorf("downloaded %d bytes", len(body))
	}
	return err
}

func (f *flow) upload() error {
	body, err := f.request(lab.Patience, "POST /upload HTTP/1.1", make([]byte, transferSize))
	if err == nil && string(body) != strconv.Itoa(transferSize) {
		return fmt.Errorf("uploaded %s bytes", body)
	}
	return err
}

func (f *flow) awaitFIN(timeout time.Duration) error {
	_ = f.SetDeadline(time.Now().Add(timeout))
	if _, err := f.reader.ReadByte(); !errors.Is(err, io.EOF) {
		return fmt.Errorf("no FIN came: %w", err)
	}
	return f.Close()
}

func (f *flow) closeFromClient(timeout time.Duration) error {
	return errors.Join(f.Conn.(*net.TCPConn).CloseWrite(), f.awaitFIN(timeout))
}

func (f *flow) closeFromPod(timeout time.Duration) error {
	_, err := f.request(timeout, "GET / HTTP/1.1\r\nConnection: close", nil)
	return errors.Join(err, f.awaitFIN(timeout))
}

func (f *flow) reset(time.Duration) error {
	return errors.Join(f.Conn.(*net.TCPConn).SetLinger(0), f.Close())
}

// each runs one step on all the flows at once.
func (fs flows) each(step func(*flow) error) error {
	errs := make([]error, len(fs))
	var steps sync.WaitGroup
	for i, f := range fs {
		steps.Go(func() {
			if err := step(f); err != nil {
				errs[i] = fmt.Errorf("%s: %w", f, err)
			}
		})
	}
	steps.Wait()
	return errors.Join(errs...)
}
