// Goroutines that call malloc, and leave 4,000,000 bytes in all.
package main

// #include <stdlib.h>
import "C"
import (
	"fmt"
	"sync"
)

func main() {
	var group sync.WaitGroup
	for at := 0; at < 200; at++ {
		group.Add(1)
		go func() {
			for round := 0; round < 200; round++ {
				C.free(C.malloc(3000))
			}
			C.calloc(1, 20000) // planted: cgo
			group.Done()
		}()
	}
	group.Wait()
	fmt.Println("survived")
}
