// The system's linker builds it, so Go's code does not fill the text section.
package main

// static int next(int value) { return value + 1; }
import "C"

//go:noinline
func work(value int) int { return int(C.next(C.int(value))) }

func main() { println(work(1)) }
