package v1alpha1

// IPAddress is an IPv4 or IPv6 address.
//
// +kubebuilder:validation:MaxLength=45
// +kubebuilder:validation:XValidation:rule="isIP(self)",message="must be an IP address, such as 203.0.113.10 or 2001:db8::10"
type IPAddress string

// CIDR is an IPv4 or IPv6 prefix.
//
// +kubebuilder:validation:MaxLength=49
// +kubebuilder:validation:XValidation:rule="isCIDR(self)",message="must be a CIDR, such as 198.51.100.0/24 or 2001:db8::/32"
type CIDR string

// SourceRange is a CIDR or one address.
//
// +kubebuilder:validation:MaxLength=64
// +kubebuilder:validation:XValidation:rule="isCIDR(self.trim()) || isIP(self.trim())",message="must be a CIDR or an address, such as 198.51.100.0/24 or 2001:db8::66"
type SourceRange string

// IPFamily is an IP version.
//
// +kubebuilder:validation:Enum=IPv4;IPv6
// +kubebuilder:validation:MaxLength=4
type IPFamily string

// The families.
const (
	IPv4 IPFamily = "IPv4"
	IPv6 IPFamily = "IPv6"
)

// Community is a BGP community in decimal: standard (65000:100) or large (4200000000:1:2).
//
// +kubebuilder:validation:MaxLength=32
// +kubebuilder:validation:XValidation:rule="self.matches('^[0-9]{1,5}:[0-9]{1,5}$') ? self.split(':', 2).all(n, int(n) <= 65535) : self.matches('^[0-9]{1,10}:[0-9]{1,10}:[0-9]{1,10}$') && self.split(':', 3).all(n, int(n) <= 4294967295)",message="must be a community: two numbers up to 65535 (65000:100), or three up to 4294967295 (4200000000:1:2)"
type Community string
