package v1alpha1

// FastPath describes the eBPF program that forwards an edge's open flows past the rules.
type FastPath struct {
	// Hook is where the program runs: tc or xdp. It is off if the rules forward all packets.
	// +required
	Hook string `json:"hook"`

	// Reason is Attached, Disabled, NotAnEdge, Unsupported or Failed.
	// +required
	Reason FastPathReason `json:"reason"`

	// Message explains the reason.
	// +optional
	Message string `json:"message,omitempty"`

	// Fix says what would turn the fast path on.
	// +optional
	Fix string `json:"fix,omitempty"`

	// Devices are the uplinks that have the program.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	// +optional
	Devices []string `json:"devices,omitempty"`

	// Percent is the share of the services' packets that took the fast path in the last
	// period with traffic. It changes at most once a minute, and only by five points or more.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	// +optional
	Percent *int32 `json:"percent,omitempty"`
}

// MaxFastPathDevices bounds FastPath.Devices.
const MaxFastPathDevices = 64

// FastPathReason says why a node is on the fast path, or is not.
type FastPathReason string

// The reasons.
const (
	// FastPathAttached is the only one with which the program runs.
	FastPathAttached FastPathReason = "Attached"
	// FastPathDisabled follows from --fast-path=off.
	FastPathDisabled FastPathReason = "Disabled"
	// FastPathNotAnEdge is a worker's.
	FastPathNotAnEdge FastPathReason = "NotAnEdge"
	// FastPathUnsupported says that --fast-path is auto, and the node cannot run the program.
	FastPathUnsupported FastPathReason = "Unsupported"
	// FastPathFailed is the same with --fast-path tc or xdp. The node is then not Ready.
	FastPathFailed FastPathReason = "Failed"
)
