// Package envelope defines what travels: the [Envelope], the [Type] that
// declares a message, topics, body codecs and frame formats. It knows no broker.
//
// A message type is declared once, by name, and shared by both ends:
//
//	var Readings = envelope.Type[Reading]{
//		Name:          "vitals.reading",
//		CorrelationID: func(r Reading) string { return r.DeviceID },
//		Topic:         func(r Reading) string { return envelope.Topic("vitals", r.DeviceID, "reading") },
//	}
//
// Readings.New(r) then makes an envelope to publish, and a dispatcher hands
// its handler a Reading.
//
// A topic is dot-separated words. Build one from data with [Topic], which
// escapes each word so that it stays one word on every broker, and take it
// apart with [Words]. In a pattern, * is one word and a final # is zero or more.
package envelope
