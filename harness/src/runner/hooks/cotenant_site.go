// This code joins the time package beside cotenant_sleep.go, and net's Write calls it. So cotenant knows where a
// statement comes from before the statement arrives.

package time

import (
	"runtime"
	"syscall"
)

var cotenantTellsSites = cotenantReports && cotenantSetting("COTENANT_SITES") != ""

// CotenantTellSite reports the project's frames on this goroutine.
func CotenantTellSite() {
	if !cotenantTellsSites {
		return
	}
	var callers [128]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(2, callers[:])])
	// Innermost first. Two calls on one line have different addresses.
	var places, addresses []string
	isOnTestsGoroutine := false
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		isOnTestsGoroutine = isOnTestsGoroutine || frame.Function == "testing.tRunner"
		if place := cotenantPlace(frame); place != "" {
			places, addresses = append(places, place), append(addresses, cotenantNumber(int(frame.PC)))
		}
	}
	site := ""
	if len(places) > 0 {
		site = `"place":"` + places[0] + `"`
		if isOnTestsGoroutine {
			site += cotenantCall(places, addresses)
		}
	}
	syscall.Write(1, []byte(cotenantReport+`{"sending":{`+site+"}}\n"))
}

// cotenantCall says where the test was. A sender in its files may be its helper or a small application.
func cotenantCall(places, addresses []string) string {
	isInTestFile := func(at int) bool { return cotenantIndex(places[at], "_test.go:") >= 0 }
	if len(places) == 1 {
		return `,"is_tests_own":true`
	}
	if isInTestFile(0) {
		return ""
	}
	call := addresses[len(places)-1]
	for at := 1; at < len(places)-1; at++ {
		if isInTestFile(at) {
			call += " " + addresses[at]
		}
	}
	return `,"call":"` + call + `"`
}
