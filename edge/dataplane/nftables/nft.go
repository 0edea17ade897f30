package nftables

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os/exec"
	"strings"

	"sigs.k8s.io/knftables"
)

// program is nft, through which chains and sets are written.
//
// Left alone, nft reads every set on the node before it writes, and version
// 1.0.6 crashes on those of a newer one. Here it reads nothing, so a
// transaction must declare the tables and sets that its rules name.
type program struct{ path string }

// openNFT finds nft, and checks that it may write.
func openNFT(ctx context.Context, log *slog.Logger) (*program, error) {
	const needs = "the nftables back end needs Linux 5.13, CAP_NET_ADMIN and the nft program, 1.0.6 or later"
	path, err := exec.LookPath("nft")
	if err != nil {
		return nil, fmt.Errorf("%s: %w", needs, err)
	}
	p := &program{path}
	if err := p.Check(ctx, p.NewTransaction()); refused(err) {
		return nil, fmt.Errorf("%s: %w", needs, err)
	} else if err != nil {
		return nil, err
	}
	if p.crashesOlder(ctx) {
		log.Warn("this nft writes sets that can crash an nft 1.0.6 on the node or in another of its containers; the nft in edgelb's image does not", "path", path)
	}
	return p, nil
}

// crashesOlder tries a syntax that came, in 1.1.2, with the sets that 1.0.6 cannot read.
func (p *program) crashesOlder(ctx context.Context) bool {
	tx := p.NewTransaction()
	tx.Add(&knftables.Table{Family: knftables.IPv4Family, Name: TableName})
	tx.Add(&knftables.Map{Family: knftables.IPv4Family, Table: TableName, Name: "probe", TypeOf: "ip saddr : queue"})
	return p.Check(ctx, tx) == nil
}

// NewTransaction returns an empty transaction, which is only text until it is run.
func (*program) NewTransaction() *knftables.Transaction {
	return knftables.NewFake("", "").NewTransaction()
}

// scratchTable is an empty table that Run leaves, for the caller to delete. With the flag
// "owner" the kernel would do that, but would hold up all other writers for an RCU grace period.
const scratchTable = TableName + "-scratch"

// Run commits a transaction's text.
func (p *program) Run(ctx context.Context, script string) error {
	return p.submit(ctx, script, "-f", "-")
}

// Check has the kernel try the transaction and roll it back.
func (p *program) Check(ctx context.Context, tx *knftables.Transaction) error {
	return p.submit(ctx, tx.String(), "--check", "-f", "-")
}

func (p *program) submit(ctx context.Context, script string, args ...string) error {
	// knftables gives a transaction's own error only as a last line that it does not end.
	if invalid := script[strings.LastIndexByte(script, '\n')+1:]; invalid != "" {
		return fmt.Errorf("invalid transaction: %s", invalid)
	}
	// When the last command lists a table, nft reads only that one.
	script += fmt.Sprintf("add table ip %s\nlist table ip %[1]s\n", scratchTable)

	var stderr strings.Builder
	command := exec.CommandContext(ctx, p.path, args...)
	command.Stdin, command.Stderr = strings.NewReader(script), &stderr
	err := command.Run()
	exit, ran := errors.AsType[*exec.ExitError](err)
	said := strings.TrimSpace(stderr.String())
	switch {
	case err != nil && ctx.Err() != nil:
		return ctx.Err()
	case !ran:
		return err
	case exit.ExitCode() == 1:
		return refusal(said)
	case said != "":
		err = fmt.Errorf("%w: %s", err, said)
	}
	if !exit.Exited() {
		return fmt.Errorf("%s crashed: %w", p.path, err)
	}
	return fmt.Errorf("%s failed: %w", p.path, err)
}

// refusal is what nft says of a transaction that it or the kernel does not accept.
type refusal string

func (r refusal) Error() string { return string(r) }

// refused tells a verdict on a transaction from a failure, such as a crash, that says nothing of it.
func refused(err error) bool {
	_, ok := errors.AsType[refusal](err)
	return ok
}
