// Package gtfs is the part of GTFS-realtime that carries arrival predictions.
// It reads any producer's feed, and passes over the fields that it lacks.
package gtfs

//go:generate protoc --go_out=. --go_opt=paths=source_relative feed.proto trip.proto
