// Eight goroutines, each with 5 calls of job > grow (40 deep) > rest. The stacks move as they
// grow, and the goroutines change threads as they sleep.
package main

import (
	"fmt"
	"sync"
	"syscall"
	"time"
)

type worker struct{ total int }

//go:noinline
func rest() int {
	time.Sleep(2 * time.Millisecond)
	syscall.Getpgid(0)
	return 1
}

//go:noinline
func grow(depth int) int {
	var padding [512]int
	padding[depth] = depth
	if depth == 1 {
		return rest()
	}
	return grow(depth-1) + padding[depth]
}

//go:noinline
func (w *worker) job() {
	w.total += grow(40)
}

func main() {
	var group sync.WaitGroup
	var workers [8]worker
	for index := range workers {
		group.Add(1)
		go func(w *worker) {
			defer group.Done()
			for round := 0; round < 5; round++ {
				w.job()
			}
		}(&workers[index])
	}
	group.Wait()
	fmt.Println(workers)
}
