// A worker with a planted problem, which the argument names. It runs until it is killed.
package main

import (
	"os"
	"runtime"
	"sync"
	"time"
)

type node struct {
	next *node
	data [6]int
}

var (
	problem string
	table   sync.Mutex
	heap    *node
	sink    uint64
	orders  = make(chan bool)
	answers = make(chan bool)
)

func spin(us int) {
	state := uint64(1)
	for round := 0; round < us*700; round++ {
		state = state*6364136223846793005 + 1
	}
	sink = state
}

//go:noinline
func decode() { spin(150) }

//go:noinline
func recompile() { spin(7000) }

//go:noinline
func rotate() { spin(8000) }

//go:noinline
func consult() {
	table.Lock()
	table.Unlock()
}

//go:noinline
func askAuditor() {
	orders <- true
	<-answers
}

//go:noinline
func audit() { spin(8000) }

//go:noinline
func reclaim() { runtime.GC() }

var slowPath = recompile

//go:noinline
func serve(number int) {
	decode()
	consult()
	if number%43 == 0 {
		switch problem {
		case "rare":
			slowPath()
		case "channel":
			askAuditor()
		case "gc":
			reclaim()
		}
	}
}

func janitor() {
	for range time.Tick(100 * time.Millisecond) {
		table.Lock()
		rotate()
		table.Unlock()
	}
}

func auditor() {
	for range orders {
		audit()
		answers <- true
	}
}

func worker(queue chan int) {
	for number := range queue {
		serve(number)
	}
}

func main() {
	problem = os.Args[1]
	for count := 0; problem == "gc" && count < 300000; count++ {
		heap = &node{next: heap}
	}
	if problem == "lock" {
		go janitor()
	}
	queue := make(chan int, 1000)
	go auditor()
	go worker(queue)
	os.WriteFile("ready", nil, 0o666)
	for number := 1; ; number++ {
		queue <- number
		time.Sleep(2 * time.Millisecond)
	}
}
