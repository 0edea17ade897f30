package model

// The budgets bound what one object can cost a node. They do not depend on
// the machine, so that all nodes of one back end refuse the same objects. docs/limits.md says what each counts.
const (
	MaxEndpoints       = 20_000
	MaxPorts           = 25_000
	MaxEntries         = 200_000
	MaxSourceRanges    = 4_096
	MaxChecksPerSecond = 1_000
	MaxPoolRoutes      = 4_096
)

// An endpoint takes iptables about twice the memory that it takes nftables, and an entry several times.
const (
	MaxIPTablesEndpoints = 10_000
	MaxIPTablesEntries   = 40_000
)
