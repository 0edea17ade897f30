package iptables

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/coreos/go-iptables/iptables"

	"github.com/edgelb/edgelb/edge/model"
)

// variant is one of the two kernel interfaces behind the iptables commands.
// Neither sees the other's rules, and packets pass both.
type variant string

const (
	variantNFT    variant = "nft"
	variantLegacy variant = "legacy"
)

var variants = []variant{variantNFT, variantLegacy}

// lockWaitSeconds bounds the wait for /run/xtables.lock.
const lockWaitSeconds = 10

// programs are the commands for one family in one variant.
type programs struct {
	*iptables.IPTables
	variant variant
	family  model.Family
	// path, savePath and restorePath are those of iptables, iptables-save and iptables-restore.
	path, savePath, restorePath string
}

func programName(family model.Family) string { return byFamily(family, "iptables", "ip6tables") }

// findPrograms returns an error that wraps exec.ErrNotFound if the variant is not installed.
func findPrograms(ctx context.Context, v variant, family model.Family) (*programs, error) {
	path, err := exec.LookPath(programName(family) + "-" + string(v))
	if err != nil {
		// Some distributions ship one variant, under the plain name.
		plain, plainErr := exec.LookPath(programName(family))
		if plainErr != nil {
			return nil, err
		}
		version, versionErr := run(ctx, "", plain, "--version")
		if versionErr != nil {
			return nil, versionErr
		}
		if strings.Contains(version, "nf_tables") != (v == variantNFT) {
			return nil, err
		}
		path = plain
	}
	savePath, saveErr := exec.LookPath(filepath.Base(path) + "-save")
	restorePath, restoreErr := exec.LookPath(filepath.Base(path) + "-restore")
	if err := errors.Join(saveErr, restoreErr); err != nil {
		return nil, err
	}
	protocol := byFamily(family, iptables.ProtocolIPv4, iptables.ProtocolIPv6)
	client, err := iptables.New(iptables.Path(path), iptables.IPFamily(protocol), iptables.Timeout(lockWaitSeconds))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return &programs{client, v, family, path, savePath, restorePath}, nil
}

func (p *programs) snapshot(ctx context.Context) (snapshot, error) {
	saved, err := run(ctx, "", p.savePath)
	return parseSnapshot(saved), err
}

func (p *programs) restore(ctx context.Context, script string) error {
	if script == "" {
		return nil
	}
	_, err := run(ctx, script, p.restorePath, "--noflush", "--wait", strconv.Itoa(lockWaitSeconds))
	return err
}

func run(ctx context.Context, input, path string, args ...string) (string, error) {
	var stdout, stderr strings.Builder
	command := exec.CommandContext(ctx, path, args...)
	command.Stdin, command.Stdout, command.Stderr = strings.NewReader(input), &stdout, &stderr
	if err := command.Run(); err != nil {
		const longest = 1000
		message := strings.Join(strings.Fields(stderr.String()), " ")
		return "", fmt.Errorf("%s: %w: %s", path, err, message[:min(len(message), longest)])
	}
	return stdout.String(), nil
}
