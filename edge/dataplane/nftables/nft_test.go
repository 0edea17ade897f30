package nftables

import (
	"bytes"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
	"sigs.k8s.io/knftables"

	"github.com/edgelb/edgelb/edge/internal/nl"
)

// constantKey is the user data by which nft 1.1.3 notes a key that was declared
// with "type": an expression of kind 4, a constant. nft 1.0.6 has no reader for that kind.
const constantKey = "\x03\x08" + "\x00\x04\x04\x00\x00\x00" + "\x01\x00"

// addNewerSet writes what nft 1.1.3 does for "add set ip TABLE newer { type ipv4_addr; }".
func addNewerSet(t *testing.T, table string) {
	t.Helper()
	var b batch
	b.begin()
	b.Request(nl.NFTables(unix.NFT_MSG_NEWTABLE, unix.NLM_F_CREATE, unix.NFPROTO_IPV4), func() { b.Text(unix.NFTA_TABLE_NAME, table) })
	b.Request(nl.NFTables(unix.NFT_MSG_NEWSET, unix.NLM_F_CREATE, unix.NFPROTO_IPV4), func() {
		b.Text(unix.NFTA_SET_TABLE, table)
		b.Text(unix.NFTA_SET_NAME, "newer")
		b.Uint32(unix.NFTA_SET_KEY_TYPE, 7)
		b.Uint32(unix.NFTA_SET_KEY_LEN, 4)
		b.Uint32(unix.NFTA_SET_ID, 1)
		b.Bytes(unix.NFTA_SET_USERDATA, []byte("\x00\x04\x02\x00\x00\x00"+constantKey)...)
	})
	kernel, err := openSocket()
	if err != nil {
		t.Fatal(err)
	}
	defer kernel.close()
	if err := kernel.commit(&b); err != nil {
		t.Fatal(err)
	}
}

func TestSetsOfANewerNFTDoNoHarm(t *testing.T) {
	var want []string
	t.Run("without them", func(t *testing.T) {
		start(t)
		want = listing(t)
	})

	addNewerSet(t, "neighbour")
	addNewerSet(t, TableName) // as after the host has saved and restored its rules
	// Only the image's version is known to crash; later ones have the fix.
	if strings.Contains(run(t, "", "nft", "--version"), "v1.0.6 ") {
		err := exec.Command("nft", "add chain ip neighbour c; add rule ip neighbour c accept").Run()
		if err == nil || !strings.Contains(err.Error(), "segmentation fault") {
			t.Errorf("plain nft gave %v, so this test proves nothing", err)
		}
	}
	run(t, "", "iptables-nft", "--append", "FORWARD", "--jump", "ACCEPT")
	run(t, "", "iptables-nft-save")

	backend, rules := start(t)
	// These remove chains and sets, and then write rules that name the sets that stayed.
	for key, frontend := range rules.Frontends {
		if frontend.Affinity != 0 || frontend.Restricted {
			delete(rules.Frontends, key)
		}
	}
	mustSync(t, backend, rules)
	mustSync(t, backend, everyFeature())

	removeTables(t, "neighbour", "filter")
	if diff := cmp.Diff(want, listing(t)); diff != "" {
		t.Errorf("(-without +beside the newer sets):\n%s", diff)
	}
}

func removeTables(t *testing.T, names ...string) {
	t.Helper()
	p, err := openNFT(t.Context(), slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	tx := p.NewTransaction()
	for _, name := range names {
		tx.Delete(&knftables.Table{Family: knftables.IPv4Family, Name: name})
	}
	if err := p.Run(t.Context(), tx.String()); err != nil {
		t.Fatal(err)
	}
	run(t, "", "nft", "delete", "table", "ip", scratchTable)
}

// With the image's nft there are no such sets, and with 1.1.3 there are.
func TestSetsThatCrashAnOlderNFTComeWithAWarning(t *testing.T) {
	backend, _ := start(t)
	var harmful []string
	for _, protocol := range backend.kernel.ownTables() {
		if err := backend.kernel.dump(unix.NFT_MSG_GETSET, protocol, "", func(set nl.Attributes) {
			if bytes.Contains(set.Get(unix.NFTA_SET_USERDATA), []byte(constantKey[2:])) {
				harmful = append(harmful, set.Text(unix.NFTA_SET_NAME))
			}
		}); err != nil {
			t.Fatal(err)
		}
	}
	var log strings.Builder
	if _, err := openNFT(t.Context(), slog.New(slog.NewTextHandler(&log, nil))); err != nil {
		t.Fatal(err)
	}
	if warned := strings.Contains(log.String(), "can crash"); warned != (len(harmful) > 0) {
		t.Errorf("the sets %v crash nft 1.0.6, and the log has %q", harmful, log.String())
	}
}

func TestACrashIsNotTakenForAMissingFeature(t *testing.T) {
	nft, err := exec.LookPath("nft")
	if err != nil {
		t.Fatal(err)
	}
	for name, pattern := range map[string]string{"always": "*", "on rules": `*"add rule"*`} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			script := "#!/bin/sh\nulimit -c 0\ninput=$(cat)\ncase $input in " + pattern + ") kill -SEGV $$ ;; esac\n" +
				`printf '%s\n' "$input" | ` + nft + ` "$@"`
			if err := os.WriteFile(filepath.Join(dir, "nft"), []byte(script), 0o700); err != nil {
				t.Fatal(err)
			}
			t.Setenv("PATH", dir+":"+os.Getenv("PATH"))

			_, err := New(t.Context(), slog.New(slog.DiscardHandler))

			if want := dir + "/nft crashed: signal: segmentation fault"; err == nil || !strings.HasPrefix(err.Error(), want) {
				t.Errorf("got %v, want %s", err, want)
			}
		})
	}
}

func TestAnInvalidTransactionWritesNothing(t *testing.T) {
	p, err := openNFT(t.Context(), slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	tx := p.NewTransaction()
	tx.Add(&knftables.Table{Family: knftables.IPv4Family, Name: TableName})
	tx.Add(&knftables.Chain{Family: knftables.IPv4Family, Table: TableName})

	err = p.Run(t.Context(), tx.String())

	if tables := run(t, "", "nft", "list", "tables"); err == nil || tables != "" {
		t.Errorf("got the error %v and the tables %q", err, tables)
	}
}

// An agent may be killed between nft and its own next write, before it has any table.
func TestCleanupRemovesTheScratchTable(t *testing.T) {
	run(t, "", "nft", "add", "table", "ip", scratchTable)

	err := Cleanup()

	if tables := run(t, "", "nft", "list", "tables"); err != nil || tables != "" {
		t.Errorf("got the error %v and the tables %q", err, tables)
	}
}
