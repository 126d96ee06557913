// Waits in C, below two functions of its own, one of which has a struct with embedded fields.
package main

/*
#include <unistd.h>
static volatile int flushes;
__attribute__((noinline)) static void flush_pages(void) { usleep(50000); flushes++; }
*/
import "C"

type Owner struct{ id int }
type Meta struct{ size int }
type Table struct {
	name string
	Meta
	*Owner
}

//go:noinline
func save(table *Table) {
	C.flush_pages()
	println(table.name)
}

func main() { save(&Table{"orders", Meta{12}, &Owner{34}}) }
