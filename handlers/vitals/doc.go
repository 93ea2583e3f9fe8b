// Package vitals watches pets' collars. It turns readings and online statuses
// into alerts, and is the model of a handler that is safe under repeats,
// reordering and any number of instances: the process remembers nothing between
// messages, and each collar's [State] lives in a store.
//
//	d := dispatch.New()
//	err := vitals.Register(d, store, vitals.Options{FeverC: 39.2})
//
// An [Alert] is emitted when a condition begins and again when it ends, never
// in between. A reading's fate is one of these:
//
//	its id is known                  nothing happens
//	older than the collar's latest   it is ignored
//	malformed, or far in the future  it fails, climbs the ladder and parks
//	otherwise                        it becomes the latest, and is judged
//
// The program examples/pawpulse runs these handlers on real brokers.
package vitals
