// This code joins the package that only a test binary's main imports, so that nothing else has to be compiled again. It
// reports by lines among those that the testing package prints.

package testdeps

import (
	"encoding/json"
	"os"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

var (
	cotenantRoot           = os.Getenv("COTENANT_ROOT") + "/"
	cotenantShortened      = "\n" + os.Getenv("COTENANT_SHORTENED") + "\n"
	cotenantShort          = os.Getenv("COTENANT_SLEEPS")
	cotenantTellsSites     = os.Getenv("COTENANT_SITES") != ""
	cotenantTellsFunctions = os.Getenv("COTENANT_FUNCTIONS") != ""
	cotenantSleeps         int32
	// By stack, the report of its functions.
	cotenantReports sync.Map
	// What follows a function's name in that of a closure or an instance.
	cotenantSuffix = regexp.MustCompile(`(\.(func|gowrap|deferwrap)?\d+|\[.*\]|-range\d+)*$`)
)

type cotenantObject = map[string]interface{}

func init() {
	// A test may start its own binary again.
	if os.Getenv("COTENANT_SLEEPS_PID") == strconv.Itoa(os.Getpid()) {
		cotenantAttach()
	}
}

func cotenantLine(kind string, report cotenantObject) []byte {
	text, _ := json.Marshal(cotenantObject{kind: report})
	return []byte("\x16=== COTENANT " + string(text) + "\n")
}

// cotenantPrint does not use os.Stdout, which a test may replace.
func cotenantPrint(line []byte) {
	syscall.Write(1, line)
}

// cotenantFailed tells of a failure when it happens, and not only when the test ends.
func cotenantFailed(test string) {
	cotenantPrint([]byte("\x16=== FAILED " + test + "\n"))
}

// cotenantSleep is called by what stands in for time.Sleep.
func cotenantSleep(d time.Duration, sleep func(time.Duration)) {
	stack := ""
	// The fake clock of testing/synctest has no monotonic reading.
	if now := time.Now(); cotenantShort != "" && d >= time.Millisecond && now != now.Round(0) {
		stack = cotenantSleeper()
	}
	if stack == "" {
		sleep(d)
		return
	}
	if short, err := time.ParseDuration(cotenantShort + "ms"); err == nil && strings.Contains(cotenantShortened, "\n"+stack+"\n") {
		d = short
	}
	id, site := atomic.AddInt32(&cotenantSleeps, 1), cotenantObject{"stack": stack, "ms": d.Milliseconds()}
	cotenantPrint(cotenantLine("sleep", cotenantObject{"is_own": true, "id": id, "site": site}))
	sleep(d)
	cotenantPrint(cotenantLine("sleep", cotenantObject{"is_own": true, "id": id}))
}

// cotenantSleeper returns the project's frames, if the project called Sleep on a test's own goroutine.
func cotenantSleeper() string {
	var callers [128]uintptr
	count := runtime.Callers(4, callers[:])
	caller, _ := runtime.CallersFrames(callers[:count]).Next()
	frames, isOnTestsGoroutine := cotenantFrames(callers[:count])
	if !isOnTestsGoroutine || !cotenantIsInProject(caller.File) {
		return ""
	}
	var places []string
	for _, frame := range frames {
		places = append(places, cotenantPlace(frame))
	}
	return strings.Join(places, " < ")
}

// cotenantWriting is called ahead of each write to a connection. So cotenant knows where a statement comes from before
// the statement arrives.
func cotenantWriting() {
	if !cotenantTellsSites && !cotenantTellsFunctions {
		return
	}
	var callers [128]uintptr
	count := runtime.Callers(2, callers[:])
	if cotenantTellsSites {
		cotenantPrint(cotenantLine("sending", cotenantSite(cotenantFrames(callers[:count]))))
	}
	if cotenantTellsFunctions {
		report, isKnown := cotenantReports.Load(callers)
		if !isKnown {
			frames, _ := cotenantFrames(callers[:count])
			report = cotenantLine("ran", cotenantObject{"functions": cotenantFunctions(frames)})
			cotenantReports.Store(callers, report)
		}
		cotenantPrint(report.([]byte))
	}
}

func cotenantFunctions(frames []runtime.Frame) [][2]string {
	functions := [][2]string{}
	for _, frame := range frames {
		name := cotenantSuffix.ReplaceAllString(frame.Function, "")
		functions = append(functions, [2]string{strings.TrimPrefix(frame.File, cotenantRoot), name[strings.LastIndex(name, ".")+1:]})
	}
	return functions
}

// cotenantSite also says where the test was. A sender in its files may be its helper or a small application.
func cotenantSite(frames []runtime.Frame, isOnTestsGoroutine bool) cotenantObject {
	if len(frames) == 0 {
		return cotenantObject{}
	}
	site, last := cotenantObject{"place": cotenantPlace(frames[0])}, len(frames)-1
	isInTestFile := func(frame runtime.Frame) bool { return strings.HasSuffix(frame.File, "_test.go") }
	switch {
	case !isOnTestsGoroutine:
	case last == 0:
		site["is_tests_own"] = true
	case !isInTestFile(frames[0]):
		// Two calls on one line have different addresses.
		call := strconv.Itoa(int(frames[last].PC))
		for _, frame := range frames[1:last] {
			if isInTestFile(frame) {
				call += " " + strconv.Itoa(int(frame.PC))
			}
		}
		site["call"] = call
	}
	return site
}

// cotenantFrames returns the project's, innermost first.
func cotenantFrames(callers []uintptr) (own []runtime.Frame, isOnTestsGoroutine bool) {
	frames := runtime.CallersFrames(callers)
	for more := len(callers) > 0; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		isOnTestsGoroutine = isOnTestsGoroutine || frame.Function == "testing.tRunner"
		if cotenantIsInProject(frame.File) {
			own = append(own, frame)
		}
	}
	return own, isOnTestsGoroutine
}

func cotenantIsInProject(file string) bool {
	isStandard := runtime.GOROOT() != "" && strings.HasPrefix(file, runtime.GOROOT()+"/")
	return !isStandard && !strings.Contains(file, "@v") && !strings.Contains(file, "/vendor/")
}

func cotenantPlace(frame runtime.Frame) string {
	return strings.TrimPrefix(frame.File, cotenantRoot) + ":" + strconv.Itoa(frame.Line)
}
