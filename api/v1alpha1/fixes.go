package v1alpha1

// Fixes say what to do about conditions, by their type. A condition has no field for that,
// so its message ends with the same words.
//
// +kubebuilder:validation:MaxProperties=32
type Fixes map[string]string

// Set records a condition's fix. With "" it removes the entry.
func (f Fixes) Set(conditionType, fix string) {
	if f[conditionType] = fix; fix == "" {
		delete(f, conditionType)
	}
}
