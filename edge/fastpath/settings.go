package fastpath

import (
	"errors"
	"slices"
	"strings"
)

// Mode is a value of --fast-path, and but for Auto also says where the program runs.
type Mode string

// The modes.
const (
	Auto Mode = "auto"
	Off  Mode = "off"
	TC   Mode = "tc"
	XDP  Mode = "xdp"
)

// Set implements pflag.Value. It takes "false" for Off, since YAML 1.1 reads an unquoted off so.
func (m *Mode) Set(text string) error {
	mode := Mode(strings.ToLower(strings.TrimSpace(text)))
	if mode == "false" {
		mode = Off
	}
	if !slices.Contains([]Mode{Auto, Off, TC, XDP}, mode) {
		return errors.New("use auto, off, tc or xdp")
	}
	*m = mode
	return nil
}

func (m *Mode) String() string { return string(*m) }

// Type implements pflag.Value.
func (*Mode) Type() string { return "mode" }

// Settings are the user's choices.
type Settings struct {
	Mode Mode
	// Root is a mount of the BPF file system.
	Root string
}
