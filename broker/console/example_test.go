package console_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/switchyard/switchyard/broker"
	"github.com/switchyard/switchyard/broker/console"
	"github.com/switchyard/switchyard/transport/driver"
	"github.com/switchyard/switchyard/transport/memory"
)

// A service mounts the console beside its own routes.
func Example() {
	ctx := context.Background()
	config := broker.Config{Transports: map[string]broker.TransportConfig{"main": {URL: "memory:"}}}
	b, err := broker.Open(ctx, config, broker.Options{Drivers: []driver.Driver{&memory.Driver{}}})
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close(ctx)

	c, err := console.New(b, console.Options{Title: "orders", Token: "from a secret store"})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	mux := http.NewServeMux()
	mux.Handle("/console/", c)
	server := httptest.NewServer(mux)
	defer server.Close()

	// The page holds no data, and asks for the token that its API needs.
	for _, path := range []string{"/console/", "/console/api/flow"} {
		response, err := http.Get(server.URL + path)
		if err != nil {
			log.Fatal(err)
		}
		response.Body.Close()
		fmt.Println(path, response.Status)
	}
	// Output:
	// /console/ 200 OK
	// /console/api/flow 401 Unauthorized
}
