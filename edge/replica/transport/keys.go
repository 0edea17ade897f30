package transport

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math/big"
	"slices"
)

const minKeyLen = 16

var errNoCommonKey = errors.New("the peer holds none of this node's replication keys")

// keyID names a shared key without giving it away. It is the TLS application protocol.
type keyID string

// identity is the key pair that all holders of one shared key derive from it.
// Proving it in a TLS 1.3 handshake proves the shared key.
type identity struct {
	id          keyID
	public      ed25519.PublicKey
	certificate tls.Certificate
}

// keyring holds the identities in order of preference. It is never changed.
type keyring []identity

// newKeyring returns the usable keys, and an error if some or all are not.
func newKeyring(keys [][]byte) (ring keyring, err error) {
	if len(keys) == 0 {
		return nil, errors.New("there is no replication key")
	}
	for _, key := range keys {
		if derived, keyErr := deriveIdentity(key); keyErr != nil {
			err = keyErr
		} else {
			ring = append(ring, derived)
		}
	}
	return ring, err
}

func deriveIdentity(key []byte) (identity, error) {
	if len(key) < minKeyLen {
		return identity{}, fmt.Errorf("a replication key has %d bytes, want at least %d", len(key), minKeyLen)
	}
	seed, err := hkdf.Key(sha256.New, key, nil, "edgelb replication identity", ed25519.SeedSize)
	if err != nil {
		return identity{}, err
	}
	private := ed25519.NewKeyFromSeed(seed)
	public := ed25519.PublicKey(private[ed25519.SeedSize:])
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		return identity{}, err
	}
	return identity{
		id:          keyID(fmt.Sprintf("edgelb/%x", public[:8])),
		public:      public,
		certificate: tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private},
	}, nil
}

func (ring keyring) find(id keyID) *identity {
	if i := slices.IndexFunc(ring, func(i identity) bool { return i.id == id }); i >= 0 {
		return &ring[i]
	}
	return nil
}

// verify returns the identity that was agreed on, if the peer presented it.
func (ring keyring) verify(state tls.ConnectionState) (*identity, error) {
	agreed := ring.find(keyID(state.NegotiatedProtocol))
	if agreed == nil || len(state.PeerCertificates) == 0 || !agreed.public.Equal(state.PeerCertificates[0].PublicKey) {
		return nil, errNoCommonKey
	}
	return agreed, nil
}

// clientConfig is for one connection. It offers every key and lets the server
// choose, so nodes that are one rotation apart still meet.
func (ring keyring) clientConfig() *tls.Config {
	var agreed *identity
	config := &tls.Config{
		MinVersion:         tls.VersionTLS13,
		InsecureSkipVerify: true, //nolint:gosec // there is no chain: VerifyConnection pins the key
		VerifyConnection: func(state tls.ConnectionState) (err error) {
			agreed, err = ring.verify(state)
			return err
		},
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			if agreed == nil {
				return nil, errNoCommonKey
			}
			return &agreed.certificate, nil
		},
	}
	for _, i := range ring {
		config.NextProtos = append(config.NextProtos, string(i.id))
	}
	return config
}

func (ring keyring) serverConfig() *tls.Config {
	choose := func(client *tls.ClientHelloInfo) (*tls.Config, error) {
		for _, i := range ring {
			if !slices.Contains(client.SupportedProtos, string(i.id)) {
				continue
			}
			return &tls.Config{
				MinVersion:             tls.VersionTLS13,
				Certificates:           []tls.Certificate{i.certificate},
				NextProtos:             []string{string(i.id)},
				ClientAuth:             tls.RequireAnyClientCert,
				SessionTicketsDisabled: true,
				VerifyConnection: func(state tls.ConnectionState) error {
					_, err := ring.verify(state)
					return err
				},
			}, nil
		}
		return nil, errNoCommonKey
	}
	return &tls.Config{MinVersion: tls.VersionTLS13, GetConfigForClient: choose}
}
