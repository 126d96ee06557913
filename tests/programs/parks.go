// One call of `fetch` in twenty waits 20 ms for a mutex, while its only thread runs on. `fail`
// panics after 50 ms, and the program lives for 500 ms more.
package main

import (
	"runtime"
	"sync"
	"time"
)

var store sync.Mutex

//go:noinline
func fetch() {
	store.Lock()
	store.Unlock()
}

//go:noinline
func fail() {
	time.Sleep(50 * time.Millisecond)
	panic("planned")
}

func main() {
	runtime.GOMAXPROCS(1)
	for round := 0; round < 200; round++ {
		if round%20 == 0 {
			store.Lock()
			go func() {
				for start := time.Now(); time.Since(start) < 20*time.Millisecond; {
				}
				store.Unlock()
			}()
		}
		fetch()
	}
	go func() {
		defer func() { _ = recover() }()
		fail()
	}()
	time.Sleep(550 * time.Millisecond)
}
