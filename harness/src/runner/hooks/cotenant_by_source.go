// Attaches the hooks on other systems, where the time, net and testing packages are changed to call them.

package testdeps

import (
	"time"
)

func cotenantAttach() {
	time.CotenantHooks.Store(time.CotenantHookSet{Sleep: cotenantSleep, Writing: cotenantWriting, Failed: cotenantFailed})
}
