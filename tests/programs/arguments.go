// Calls each function with arguments that the tests know. The requests start and end on different
// goroutines, whose stacks must grow for that.
package main

import (
	"fmt"
	"strings"
	"time"
)

type Request struct {
	ID  int32
	URL string
}

type Point struct{ X, Y int }

//go:noinline
func route(weight float64, path string, at Point, request *Request, last int) int {
	return int(weight) + len(path) + at.Y + len(request.URL) + last
}

//go:noinline
func accept(request *Request) byte {
	var large [40000]byte
	fmt.Sprint(len(request.URL))
	large[request.ID] = 1
	return large[request.ID/2]
}

//go:noinline
func reply(request *Request, done chan bool) { done <- request.ID > 0 }

func main() {
	path := strings.Repeat("/a", 4)
	fmt.Println(route(0.5, path[:4], Point{5, -6}, &Request{9, path}, 7))
	done := make(chan bool)
	for id := int32(0); id < 10; id++ {
		go func(request *Request) {
			accept(request)
			time.AfterFunc(2*time.Millisecond, func() { reply(request, done) })
		}(&Request{id, path})
	}
	for id := 0; id < 10; id++ {
		<-done
	}
}
