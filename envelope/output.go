package envelope

// An Output is a message that a handler made, with the channel that it is for.
type Output struct {
	Channel  string
	Envelope Envelope
}
