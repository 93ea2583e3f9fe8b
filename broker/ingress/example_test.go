package ingress_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/switchyard/switchyard/broker"
	"github.com/switchyard/switchyard/broker/ingress"
	"github.com/switchyard/switchyard/transport/driver"
	"github.com/switchyard/switchyard/transport/memory"
)

func Example() {
	ctx := context.Background()
	b, err := broker.Open(ctx, broker.Config{
		Transports: map[string]broker.TransportConfig{"main": {URL: "memory:"}},
		Channels:   map[string]broker.ChannelConfig{"reports": {}},
	}, broker.Options{Drivers: []driver.Driver{new(memory.Driver)}})
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close(ctx)

	proxy, err := ingress.New(b, ingress.Options{Channel: "reports", Type: "bus.report"})
	if err != nil {
		log.Fatal(err)
	}
	// A service calls proxy.Serve(ctx, listener), or mounts proxy on its own server.
	for _, body := range []string{`{"bus": 7}`, `[7]`} {
		response := httptest.NewRecorder()
		proxy.ServeHTTP(response, httptest.NewRequest(http.MethodPost, "/submit", strings.NewReader(body)))
		fmt.Println(response.Code, response.Body)
	}
	// Output:
	// 200 Success
	// 400 the body must be an object
}
