// One goroutine waits for a mutex that another holds while it sleeps, and then for a channel.
package main

import (
	"os"
	"sync"
	"time"
)

var table sync.Mutex

//go:noinline
func rebuild(isHeld, result chan bool) {
	table.Lock()
	isHeld <- true
	time.Sleep(300 * time.Millisecond)
	table.Unlock()
	time.Sleep(200 * time.Millisecond)
	result <- true
}

//go:noinline
func query(result chan bool) {
	table.Lock()
	table.Unlock()
	<-result
}

// Two goroutines do nothing but park.
func chatter() {
	ball := make(chan bool)
	go func() {
		for {
			<-ball
		}
	}()
	for start := time.Now(); time.Since(start) < time.Second; {
		ball <- true
	}
}

func main() {
	if len(os.Args) > 1 {
		chatter()
	}
	isHeld, result := make(chan bool, 1), make(chan bool)
	go rebuild(isHeld, result)
	<-isHeld
	query(result)
}
