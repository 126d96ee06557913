// A server of Go's net/http with a planted problem, which the argument names. It starts its own client.
package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"sync/atomic"
	"time"
)

var requests atomic.Int64

//go:noinline
func backOff() { time.Sleep(12 * time.Millisecond) }

//go:noinline
func showCart(out http.ResponseWriter, _ *http.Request) {
	sum := 0
	for round := 0; round < 100000; round++ {
		sum += round ^ sum
	}
	if requests.Add(1)%43 == 0 && os.Args[1] == "sleep" {
		backOff()
	}
	out.Write([]byte{byte(sum)})
}

// It thinks for long now and then, which is no fault of the server's.
func browse() {
	dial := func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", "web") }
	client := http.Client{Transport: &http.Transport{DialContext: dial}}
	for number := 1; ; number++ {
		response, err := client.Get("http://shop/")
		if err != nil {
			return
		}
		io.Copy(io.Discard, response.Body)
		response.Body.Close()
		time.Sleep(3 * time.Millisecond)
		if number%53 == 0 {
			time.Sleep(30 * time.Millisecond)
		}
	}
}

func main() {
	if os.Args[1] == "client" {
		browse()
		return
	}
	listener, _ := net.Listen("unix", "web")
	// A copy, so that it does not count as one of the server's workers.
	program, _ := os.ReadFile("/proc/self/exe")
	os.WriteFile("client", program, 0o755)
	exec.Command("./client", "client").Start()
	os.WriteFile("ready", nil, 0o666)
	http.Serve(listener, http.HandlerFunc(showCart))
}
