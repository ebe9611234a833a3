// This code joins testing.go in the standard testing package. It tells cotenant of a failure when it happens, and not
// only when the test ends, by a line among those that the package prints.

package testing

import (
	"fmt"
	"os"
)

var (
	cotenantReports = os.Getenv("COTENANT_SLEEPS_PID") == fmt.Sprint(os.Getpid())
	// A test may replace os.Stdout.
	cotenantOutput = os.Stdout
)

func (c *common) cotenantFailed() {
	if cotenantReports {
		fmt.Fprintf(cotenantOutput, "\x16=== FAILED %s\n", c.name)
	}
}
