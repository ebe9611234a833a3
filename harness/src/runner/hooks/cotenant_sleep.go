// This code joins sleep.go in the standard time package, in place of its declaration of Sleep. It tells cotenant of each
// sleep on a test's own goroutine, by a line among those that the testing package prints.

package time

import (
	"runtime"
	"sync/atomic"
	"syscall"
	_ "unsafe" // for go:linkname
)

// The runtime provides the real sleep under this name, so Sleep is linked under another.
//
//go:linkname cotenantRealSleep time.Sleep
func cotenantRealSleep(d Duration)

const cotenantReport = "\x16=== COTENANT "

var (
	cotenantReports   = cotenantSetting("COTENANT_SLEEPS_PID") == cotenantNumber(syscall.Getpid())
	cotenantRoot      = cotenantSetting("COTENANT_ROOT") + "/"
	cotenantShortened = "\n" + cotenantSetting("COTENANT_SHORTENED") + "\n"
	cotenantShort     = cotenantSetting("COTENANT_SLEEPS") + "ms"
	cotenantSleeps    int32
)

// Sleep pauses the current goroutine for at least the duration d.
//
//go:linkname Sleep time.cotenantSleep
func Sleep(d Duration) {
	stack := ""
	// The fake clock of testing/synctest has no monotonic reading.
	if cotenantReports && cotenantShort != "ms" && d >= Millisecond && Now().wall&hasMonotonic != 0 {
		stack = cotenantStack()
	}
	if stack == "" {
		cotenantRealSleep(d)
		return
	}
	if short, err := ParseDuration(cotenantShort); err == nil && cotenantIndex(cotenantShortened, "\n"+stack+"\n") >= 0 {
		d = short
	}
	start := cotenantReport + `{"sleep":{"is_own":true,"id":` + cotenantNumber(int(atomic.AddInt32(&cotenantSleeps, 1)))
	syscall.Write(1, []byte(start+`,"site":{"stack":"`+stack+`","ms":`+cotenantNumber(int(d/Millisecond))+"}}}\n"))
	cotenantRealSleep(d)
	syscall.Write(1, []byte(start+"}}\n"))
}

// cotenantStack returns the project's frames, if the project called Sleep on a test's own goroutine.
func cotenantStack() string {
	var callers [64]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(3, callers[:])])
	stack := ""
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		place := cotenantPlace(frame)
		switch {
		case frame.Function == "testing.tRunner" && stack != "":
			return stack[len(" < "):]
		case place == "" && stack == "":
			return ""
		case place != "":
			stack += " < " + place
		}
	}
	return ""
}

// cotenantPlace returns the file and line, unless the frame is a library's.
func cotenantPlace(frame runtime.Frame) string {
	file := frame.File
	if cotenantIndex(file, "@v") >= 0 || cotenantIndex(file, "/vendor/") >= 0 ||
		(runtime.GOROOT() != "" && cotenantIndex(file, runtime.GOROOT()+"/") == 0) {
		return ""
	}
	if cotenantIndex(file, cotenantRoot) == 0 {
		file = file[len(cotenantRoot):]
	}
	return file + ":" + cotenantNumber(frame.Line)
}

// The time package may import neither os, strings nor strconv.

func cotenantSetting(name string) string {
	value, _ := syscall.Getenv(name)
	return value
}

func cotenantNumber(number int) string {
	return string(appendInt(nil, number, 0))
}

func cotenantIndex(text, part string) int {
	for at := 0; at+len(part) <= len(text); at++ {
		if text[at:at+len(part)] == part {
			return at
		}
	}
	return -1
}
