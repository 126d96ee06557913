// A net/http server: go_shop ADDRESS [UPSTREAM_URL]
package main

import (
	"fmt"
	"io"
	"log"
	"math"
	"math/rand"
	"net/http"
	"os"
	"sync/atomic"
	"time"
)

type item struct {
	next  *item
	price int
}

// Sessions are full of pointers, so each cycle of the collector has much to mark.
var sessions [800]atomic.Pointer[item]

var upstream = http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 16}}

func home(response http.ResponseWriter, _ *http.Request) {
	fmt.Fprint(response, "ok")
}

func openSession(response http.ResponseWriter, _ *http.Request) {
	var history *item
	for price := 0; price < 3000; price++ {
		history = &item{next: history, price: price}
	}
	sessions[rand.Intn(len(sessions))].Store(history)
	page := make([]byte, 128<<10)
	response.Write(page[:copy(page, "ok")])
}

// Waits for a log-normal time.
func varied(response http.ResponseWriter, _ *http.Request) {
	time.Sleep(time.Duration(3 * float64(time.Millisecond) * math.Exp(0.5*rand.NormFloat64())))
	fmt.Fprint(response, "ok")
}

func forward(response http.ResponseWriter, request *http.Request) {
	reply, err := upstream.Get(os.Args[2] + request.URL.Path)
	if err != nil {
		http.Error(response, err.Error(), http.StatusBadGateway)
		return
	}
	defer reply.Body.Close()
	response.WriteHeader(reply.StatusCode)
	io.Copy(response, reply.Body)
}

func main() {
	if len(os.Args) > 2 {
		http.HandleFunc("/", forward)
	} else {
		http.HandleFunc("/", home)
		http.HandleFunc("/session", openSession)
		http.HandleFunc("/varied", varied)
	}
	log.Fatal(http.ListenAndServe(os.Args[1], nil))
}
