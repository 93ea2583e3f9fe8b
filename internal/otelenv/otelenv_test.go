package otelenv_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"go.opentelemetry.io/otel"

	"github.com/switchyard/switchyard/internal/otelenv"
)

// export runs one span and one metric through Start, and returns the bodies
// that a receiver got, by path. Protobuf leaves names readable in them.
func export(t *testing.T, enabled, service string) map[string]string {
	t.Helper()
	var mu sync.Mutex
	got := map[string]string{}
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		got[r.URL.Path] += string(body)
	}))
	defer receiver.Close()
	t.Setenv("OTEL_ENABLED", enabled)
	t.Setenv("OTEL_SERVICE_NAME", service)
	t.Setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", receiver.URL+"/v1/traces")
	t.Setenv("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", receiver.URL+"/v1/metrics")

	shutdown, err := otelenv.Start(t.Context(), "fallback")
	if err != nil {
		t.Fatal(err)
	}
	_, span := otel.Tracer("test").Start(t.Context(), "the-span")
	span.End()
	counter, err := otel.Meter("test").Int64Counter("the.counter")
	if err != nil {
		t.Fatal(err)
	}
	counter.Add(t.Context(), 1)
	if err := shutdown(t.Context()); err != nil {
		t.Fatal(err)
	}
	return got
}

func TestExportsUnderTheServiceName(t *testing.T) {
	for service, want := range map[string]string{"": "fallback", "collars": "collars"} {
		got := export(t, "1", service)
		for path, name := range map[string]string{"/v1/traces": "the-span", "/v1/metrics": "the.counter"} {
			if !strings.Contains(got[path], name) || !strings.Contains(got[path], want) {
				t.Errorf("%s got %q, want %s of %s", path, got[path], name, want)
			}
		}
	}
}

func TestExportsNothingUnlessEnabled(t *testing.T) {
	for _, value := range []string{"", "0", "false"} {
		if got := export(t, value, "collars"); len(got) > 0 {
			t.Errorf("OTEL_ENABLED=%s exported %q", value, got)
		}
	}
}

func TestRefusesAnUnclearSwitch(t *testing.T) {
	t.Setenv("OTEL_ENABLED", "maybe")
	if _, err := otelenv.Start(t.Context(), "x"); err == nil || !strings.Contains(err.Error(), "OTEL_ENABLED") {
		t.Fatalf("got %v", err)
	}
}
