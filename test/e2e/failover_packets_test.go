package e2e

import (
	"bufio"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/edgelb/edgelb/test/lab"
)

const replicationPort = 8480

// stranger shows that a host without the key gets nowhere. The flows package
// tests a peer that speaks the protocol but holds another key.
func (s *failoverScene) stranger(t *testing.T) {
	stranger := s.Host(lab.Stranger)
	for _, edge := range s.Edges() {
		to := edge.Port(replicationPort)
		stranger.Dial(t, "tcp", to) // and says nothing

		noise := stranger.Dial(t, "tcp", to)
		_ = noise.SetDeadline(time.Now().Add(lab.Patience))
		_, _ = io.CopyN(noise, rand.Reader, 1<<16) // the edge may hang up first
		if answer, _ := io.ReadAll(noise); len(answer) > 16 {
			t.Errorf("%s answered noise with %d bytes", edge, len(answer))
		}

		if tls.Client(stranger.Dial(t, "tcp", to), &tls.Config{InsecureSkipVerify: true}).HandshakeContext(t.Context()) == nil {
			t.Errorf("%s shook hands without a key", edge)
		}
	}
	s.awaitReplicated(t)
	s.whole(t)
}

// echoConn is a connection to a pod's /echo.
type echoConn struct {
	net.Conn
	lab.Reply
}

func openEcho(t *testing.T, from *lab.Host, r lab.Requests) (*echoConn, error) {
	conn, err := from.Open(r)
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(lab.Patience))
	c := &echoConn{Conn: conn}
	_, _ = io.WriteString(conn, "GET /echo HTTP/1.0\r\n\r\n") // the read fails too
	line, err := bufio.NewReader(conn).ReadBytes('\n')
	if err == nil {
		err = json.Unmarshal(line, &c.Reply)
	}
	return c, err
}

func mustOpenEcho(t *testing.T, from *lab.Host, r lab.Requests) *echoConn {
	t.Helper()
	conn, err := openEcho(t, from, r)
	if err != nil {
		t.Fatalf("connecting to %s: %v", r.To, err)
	}
	return conn
}

func (c *echoConn) mustEcho(t *testing.T) {
	t.Helper()
	_, _ = io.WriteString(c, "?") // the read fails too
	if _, err := io.ReadFull(c, make([]byte, 1)); err != nil {
		t.Errorf("the connection to %s: %v", c.RemoteAddr(), err)
	}
}

func (c *echoConn) mustReset(t *testing.T) {
	t.Helper()
	if err := errors.Join(c.Conn.(*net.TCPConn).SetLinger(0), c.Close()); err != nil {
		t.Fatal(err)
	}
}

func (s *failoverScene) tooBigAtEachEdge(t *testing.T) {
	var conns []*echoConn
	for _, service := range s.modes() {
		for range 6 {
			conns = append(conns, mustOpenEcho(t, s.Client, lab.Requests{To: service.Port(80)}))
		}
	}
	s.awaitReplicated(t)
	for _, edge := range s.Edges() {
		t.Run(edge.Name, func(t *testing.T) {
			s.sendVia(t, "from "+lab.SecondClient.V4.String(), edge)
			for _, conn := range conns {
				pods := s.pods.Pods()
				pod := pods[slices.IndexFunc(pods, func(pod *lab.Pod) bool { return pod.Name == conn.Pod })]
				capture := pod.Capture(t, "", func(p lab.Packet) bool { return p.Protocol == unix.IPPROTO_ICMP && !p.Outgoing })
				reply := lab.Packet{
					From: netip.MustParseAddrPort(conn.RemoteAddr().String()), To: netip.MustParseAddrPort(conn.LocalAddr().String()),
					Protocol: unix.IPPROTO_TCP, Flags: lab.ACK,
				}
				s.Client.SendRaw(t, reply.TooBig(lab.SecondClient.V4, 1300).Bytes())
				capture.Await(t, fmt.Sprintf("the error for %s reaches %s", reply.From, pod))
			}
		})
	}
}

// twoAddresses has two connections that would look alike to the pod.
func (s *failoverScene) twoAddresses(t *testing.T) {
	s.Pods(t, "single", lab.Placement{"worker1": 1})
	const backend = "backends: [{service: single}]"
	s.ApplyEdgeService(t, "second", backend)
	first, second := s.Expose(t, "first", backend).Port(80), s.Expose(t, "second", backend).Port(80)
	edge1, edge2 := s.Host("edge1"), s.Host("edge2")
	s.sendVia(t, "to "+first.Addr().String(), edge1)

	t.Run("on one edge both work", func(t *testing.T) {
		s.sendVia(t, "to "+second.Addr().String(), edge1)
		older := mustOpenEcho(t, s.Client, lab.Requests{To: first, FromPort: 20001})
		newer := mustOpenEcho(t, s.Client, lab.Requests{To: second, FromPort: 20001})
		s.awaitCopies(t, newer.LocalAddr().String(), second, edge2)
		s.sendVia(t, "sport 20001", edge2)
		older.mustEcho(t)
		newer.mustEcho(t)
	})
	s.sendVia(t, "to "+second.Addr().String(), edge2)
	t.Run("through two edges the newer waits for the older's copy", func(t *testing.T) {
		older := mustOpenEcho(t, s.Client, lab.Requests{To: first, FromPort: 20002})
		newer, err := openEcho(t, s.Client, lab.Requests{To: second, FromPort: 20002})
		older.mustEcho(t)
		if err != nil {
			t.Fatalf("the newer connection: %v", err)
		}
		newer.mustEcho(t)
	})
}

// resets moves two connections away from an edge and back, so that the edge has missed some of their data.
func (s *failoverScene) resets(t *testing.T) {
	const ports = "sport 20011-20012"
	to := s.services[0].Port(80)
	s.sendVia(t, ports, s.Host("edge1"))
	ended := mustOpenEcho(t, s.Client, lab.Requests{To: to, FromPort: 20011})
	attacked := mustOpenEcho(t, s.Client, lab.Requests{To: to, FromPort: 20012})
	s.awaitReplicated(t)
	talk := func(t *testing.T) {
		ended.mustEcho(t)
		attacked.mustEcho(t)
	}
	t.Run("through the other edge", func(t *testing.T) {
		s.sendVia(t, ports, s.Host("edge2"))
		talk(t)
	})
	talk(t)

	// One of the two numbers is ahead of the stream, where conntrack does not discard it.
	for _, seq := range []uint32{0, 1 << 31} {
		from := netip.MustParseAddrPort(attacked.LocalAddr().String())
		s.Client.SendRaw(t, lab.Packet{From: from, To: to, Protocol: unix.IPPROTO_TCP, Flags: lab.RST, Seq: seq + 1}.Bytes())
	}
	attacked.mustEcho(t)
	ended.mustReset(t)
	s.awaitForgotten(t, to, 20011)
	s.awaitCopies(t, attacked.LocalAddr().String(), to, s.Edges()...)
	attacked.mustEcho(t)
}

// reusedPort connects again when the client's edge has forgotten the last connection, and the pod's edge has not.
func (s *failoverScene) reusedPort(t *testing.T) {
	s.Pods(t, "on-edge", lab.Placement{"edge1": 1})
	request := lab.Requests{To: s.Expose(t, "on-edge").Port(80), FromPort: 20021}
	s.sendVia(t, "to "+request.To.Addr().String(), s.Host("edge2"))
	first := mustOpenEcho(t, s.Client, request)
	s.awaitCopies(t, first.LocalAddr().String(), request.To, s.Host("edge1"))
	if err := first.Conn.(*net.TCPConn).CloseWrite(); err != nil {
		t.Fatal(err)
	}
	if _, err := io.ReadAll(first); err != nil {
		t.Fatal(err)
	}
	_ = first.Close()
	s.Host("edge2").Run(t, "conntrack", "-D", "-p", "tcp", "--sport", "20021")

	mustOpenEcho(t, s.Client, request).mustEcho(t)
}

// youngFlowEnds leaves the first edge with an entry that has seen only the handshake.
func (s *failoverScene) youngFlowEnds(t *testing.T) {
	const port = 20041
	to, selector := s.services[0].Port(80), fmt.Sprint("sport ", port)
	s.sendVia(t, selector, s.Host("edge1"))
	conn, err := s.Client.Open(lab.Requests{To: to, FromPort: port})
	if err != nil {
		t.Fatal(err)
	}
	s.sendVia(t, selector, s.Host("edge2"))
	_ = conn.SetDeadline(time.Now().Add(lab.Patience))
	_, _ = io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n") // the read fails too
	_, err = io.ReadAll(conn)
	if err := errors.Join(err, conn.Close()); err != nil {
		t.Fatal(err)
	}
	s.awaitReplicated(t)
	s.awaitForgotten(t, to, port)
}

func (s *failoverScene) awaitForgotten(t *testing.T, to netip.AddrPort, fromPort uint16) {
	t.Helper()
	for _, edge := range s.Edges() {
		lab.Eventually(t, edge.Name+" forgets the connection that has ended", func() error {
			out, err := edge.Try("conntrack", "-L", "-p", "tcp", "--state", "ESTABLISHED", "-d", to.Addr().String(), "--sport", fmt.Sprint(fromPort))
			if err == nil && out != "" {
				err = fmt.Errorf("it holds %s", out)
			}
			return err
		})
	}
}

func (s *failoverScene) youngFlowMoves(t *testing.T) {
	s.Pods(t, "on-edge", lab.Placement{"edge1": 1})
	to := s.Expose(t, "on-edge").Port(80)
	for i, first := range s.Edges() {
		request := lab.Requests{To: to, FromPort: uint16(20031 + i)}
		selector := fmt.Sprint("sport ", request.FromPort)
		s.sendVia(t, selector, first)
		conn := mustOpenEcho(t, s.Client, request)
		s.sendVia(t, selector, s.edgesBut(first)[0])
		conn.mustEcho(t)
	}
}
