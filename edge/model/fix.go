package model

import (
	"errors"
	"fmt"
)

// Fix says what to do about a fault. The fault's message ends with it and takes it
// as an argument, with %s or %w, so that it also reaches the status as a field.
type Fix string

// Fixf formats a Fix.
func Fixf(format string, args ...any) Fix { return Fix(fmt.Sprintf(format, args...)) }

func (f Fix) Error() string { return string(f) }

// FixIn returns the Fix that is among a message's arguments or is wrapped by one, or else "".
func FixIn(args ...any) Fix {
	for _, arg := range args {
		err, _ := arg.(error)
		if fix, found := errors.AsType[Fix](err); found {
			return fix
		}
	}
	return ""
}
