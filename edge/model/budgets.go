package model

// The budgets bound what one object can cost a node. They are the same on every
// node, so that all refuse the same objects. docs/limits.md says what each counts.
const (
	MaxEndpoints       = 20_000
	MaxPorts           = 25_000
	MaxEntries         = 200_000
	MaxSourceRanges    = 4_096
	MaxChecksPerSecond = 1_000
	MaxPoolRoutes      = 4_096
)
