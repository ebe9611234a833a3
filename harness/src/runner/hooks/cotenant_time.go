// On those systems, this code joins sleep.go in the standard time package, in place of its declaration of Sleep.

package time

import (
	"sync/atomic"
	_ "unsafe"
)

type CotenantHookSet struct {
	Sleep   func(Duration, func(Duration))
	Writing func()
	Failed  func(test string)
}

// CotenantHooks is set while other packages' goroutines may be running.
var CotenantHooks atomic.Value

func CotenantHook() CotenantHookSet {
	if hooks, areSet := CotenantHooks.Load().(CotenantHookSet); areSet {
		return hooks
	}
	return CotenantHookSet{func(d Duration, sleep func(Duration)) { sleep(d) }, func() {}, func(string) {}}
}

// The runtime provides the real sleep under this name, so Sleep is linked under another.
//
//go:linkname cotenantRealSleep time.Sleep
func cotenantRealSleep(d Duration)

// Sleep pauses the current goroutine for at least the duration d.
//
//go:linkname Sleep time.cotenantSleep
func Sleep(d Duration) {
	CotenantHook().Sleep(d, cotenantRealSleep)
}
