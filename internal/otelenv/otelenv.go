// Package otelenv turns OpenTelemetry's export on from the environment, in the
// same way for every program of this repository.
//
// With OTEL_ENABLED=1, spans and metrics leave over OTLP/HTTP to where the
// standard OTEL_EXPORTER_OTLP_* variables say, under OTEL_SERVICE_NAME.
package otelenv

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	"go.opentelemetry.io/otel/sdk/trace"
)

// Start sets the global tracer and meter providers if OTEL_ENABLED is true, and
// otherwise does nothing. defaultService stands in for OTEL_SERVICE_NAME.
//
// Call shutdown before the program exits, to send what is still held. Give it a
// deadline: a collector that is away is otherwise retried for a minute.
func Start(ctx context.Context, defaultService string) (shutdown func(context.Context) error, err error) {
	on, err := enabled()
	if err != nil {
		return nil, err
	}
	if !on {
		return func(context.Context) error { return nil }, nil
	}
	// Later options win, so the environment overrides the default name.
	service, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", defaultService)),
		resource.WithTelemetrySDK(), resource.WithHost(), resource.WithProcessPID(), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("describe this service to OpenTelemetry (see OTEL_RESOURCE_ATTRIBUTES): %w", err)
	}
	spans, err := otlptracehttp.New(ctx)
	if err != nil {
		return nil, fmt.Errorf("export spans (see OTEL_EXPORTER_OTLP_*): %w", err)
	}
	metrics, err := otlpmetrichttp.New(ctx)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("export metrics (see OTEL_EXPORTER_OTLP_*): %w", err), spans.Shutdown(ctx))
	}
	tracers := trace.NewTracerProvider(trace.WithResource(service), trace.WithBatcher(spans))
	meters := metric.NewMeterProvider(metric.WithResource(service), metric.WithReader(metric.NewPeriodicReader(metrics)))
	otel.SetTracerProvider(tracers)
	otel.SetMeterProvider(meters)
	otel.SetTextMapPropagator(propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{}))
	return func(ctx context.Context) error {
		return errors.Join(tracers.Shutdown(ctx), meters.Shutdown(ctx))
	}, nil
}

func enabled() (bool, error) {
	value := strings.TrimSpace(os.Getenv("OTEL_ENABLED"))
	if value == "" {
		return false, nil
	}
	on, err := strconv.ParseBool(value)
	if err != nil {
		return false, fmt.Errorf("OTEL_ENABLED is %q; set it to 1 or 0", value)
	}
	return on, nil
}
