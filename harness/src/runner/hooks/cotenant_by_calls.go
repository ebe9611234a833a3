// Attaches the hooks on x86-64 Linux, by changing where some calls in the running binary lead. Changing the source of
// the functions that they call would have Go compile every package that imports those.

package testdeps

import (
	"bytes"
	"fmt"
	"os"
	"reflect"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"
)

const (
	// A direct call is this byte, and then the distance from its end to its target.
	cotenantCallOpcode = 0xe8
	cotenantCallLength = 5
	cotenantAlignment  = 16
)

// The entries of two functions that cannot be named here. A func value is a pointer to such a word.
var cotenantRealWrite, cotenantRealFail uintptr

func cotenantSleepStandIn(d time.Duration) {
	cotenantSleep(d, time.Sleep)
}

func cotenantWriteStandIn(connection unsafe.Pointer, data []byte) (int, error) {
	cotenantWriting()
	entry := &cotenantRealWrite
	return (*(*func(unsafe.Pointer, []byte) (int, error))(unsafe.Pointer(&entry)))(connection, data)
}

// The receiver is the first field of a T, and of a B and an F.
func cotenantFailStandIn(test unsafe.Pointer) {
	cotenantFailed(cotenantName(test))
	entry := &cotenantRealFail
	(*(*func(unsafe.Pointer))(unsafe.Pointer(&entry)))(test)
}

//go:nocheckptr
func cotenantName(test unsafe.Pointer) string {
	return (*testing.T)(test).Name()
}

// cotenantStandIn returns what is to be called in place of the function at target, from the place caller, or else nil.
func cotenantStandIn(name string, target, caller uintptr) interface{} {
	from := runtime.FuncForPC(caller)
	if from == nil {
		return nil
	}
	switch file, _ := from.FileLine(caller); {
	case name == "time.Sleep" && cotenantIsInProject(file):
		return cotenantSleepStandIn
	case name == "net.(*netFD).Write" && from.Name() == "net.(*conn).Write":
		cotenantRealWrite = target
		return cotenantWriteStandIn
	case name == "testing.(*common).Fail" && strings.HasPrefix(from.Name(), "testing."):
		cotenantRealFail = target
		return cotenantFailStandIn
	}
	return nil
}

//go:nocheckptr
func cotenantAttach() {
	start, end := cotenantMappingOf(reflect.ValueOf(cotenantSleepStandIn).Pointer())
	code := unsafe.Slice((*byte)(unsafe.Pointer(start)), end-start)
	if err := syscall.Mprotect(code, syscall.PROT_READ|syscall.PROT_WRITE|syscall.PROT_EXEC); err != nil || start == end {
		fmt.Fprintln(os.Stderr, "cotenant: this binary's sleeps are not followed, since its code cannot be changed")
		return
	}
	defer syscall.Mprotect(code, syscall.PROT_READ|syscall.PROT_EXEC)
	// Most calls lead to a function that an earlier one has shown to be of no interest.
	isPassedOver := make([]bool, len(code)/cotenantAlignment+1)
	for at := 0; ; at++ {
		skipped := bytes.IndexByte(code[at:len(code)-cotenantCallLength], cotenantCallOpcode)
		if skipped < 0 {
			return
		}
		at += skipped
		distance, next := (*int32)(unsafe.Pointer(&code[at+1])), start+uintptr(at+cotenantCallLength)
		target := next + uintptr(*distance)
		if target < start || target >= end || target%cotenantAlignment != 0 || isPassedOver[(target-start)/cotenantAlignment] {
			continue
		}
		function := runtime.FuncForPC(target)
		if function == nil || function.Entry() != target || !cotenantIsHooked(function.Name()) {
			isPassedOver[(target-start)/cotenantAlignment] = true
		} else if standIn := cotenantStandIn(function.Name(), target, start+uintptr(at)); standIn != nil {
			*distance = int32(reflect.ValueOf(standIn).Pointer() - next)
		}
	}
}

func cotenantIsHooked(name string) bool {
	return name == "time.Sleep" || name == "net.(*netFD).Write" || name == "testing.(*common).Fail"
}

// cotenantMappingOf returns an empty range if /proc does not tell.
func cotenantMappingOf(address uintptr) (start, end uintptr) {
	mappings, _ := os.ReadFile("/proc/self/maps")
	for _, line := range strings.Split(string(mappings), "\n") {
		if _, err := fmt.Sscanf(line, "%x-%x", &start, &end); err == nil && start <= address && address < end {
			return start, end
		}
	}
	return 0, 0
}
