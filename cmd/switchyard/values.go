package main

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/switchyard/switchyard/internal/yamlconf"
)

// A byteSize is spelt as in the configuration file.
type byteSize int64

func (s *byteSize) UnmarshalText(text []byte) error {
	n, err := yamlconf.ParseInt(string(text))
	if err != nil || n <= 0 {
		return fmt.Errorf("%q is not a size above 0, such as 4096 or 64MiB", text)
	}
	*s = byteSize(n)
	return nil
}

// A count limits a number of messages. The zero value is no limit, and cannot be
// typed: a script that computes 0 must not drain a subscription.
type count int

func (c *count) UnmarshalText(text []byte) error {
	n, err := strconv.Atoi(string(text))
	if err != nil || n < 1 {
		return fmt.Errorf("%q is not a whole number above 0", text)
	}
	*c = count(n)
	return nil
}

// perSecond is a rate. The zero value is no limit.
type perSecond float64

func (r *perSecond) UnmarshalText(text []byte) error {
	n, err := strconv.ParseFloat(strings.TrimSuffix(string(text), "/s"), 64)
	if err != nil || !(n > 0) || math.IsInf(n, 0) {
		return fmt.Errorf("%q is not a number above 0, such as 50 or 0.5", text)
	}
	*r = perSecond(n)
	return nil
}

// A moment is a time with its zone, or how long ago it was.
type moment struct{ at time.Time }

func (m *moment) UnmarshalText(text []byte) error {
	typed := strings.TrimSpace(string(text))
	if ago, err := time.ParseDuration(typed); err == nil && ago > 0 {
		m.at = time.Now().Add(-ago)
		return nil
	}
	value := strings.ToUpper(typed)
	if len(value) > len(time.DateOnly) && value[len(time.DateOnly)] == ' ' {
		value = strings.Replace(value, " ", "T", 1)
	}
	value = strings.NewReplacer(" ", "", "UTC", "Z").Replace(value)
	for _, layout := range []string{"2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if _, err := time.Parse(layout, value); err == nil {
			return fmt.Errorf("%q has no time zone; add Z for UTC, or an offset such as +02:00", typed)
		}
		for _, zone := range []string{"Z07:00", "Z0700", "Z07"} {
			if at, err := time.Parse(layout+zone, value); err == nil {
				m.at = at
				return nil
			}
		}
	}
	return fmt.Errorf("%q is not a time like 2026-03-01T14:00:00Z, or a duration ago like 90m", typed)
}
