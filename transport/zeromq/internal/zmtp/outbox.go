package zmtp

import "sync"

const (
	chunkSize = 64 << 10
	// chunksPerWrite bounds one write, so that a long queue gains room as it drains.
	chunksPerWrite = 16
)

// A chunk is whole frames that wait to be written.
type chunk struct {
	data     []byte
	messages int
	marks    []mark
	next     *chunk
}

// A mark is where a message with a receipt ends in its chunk.
type mark struct {
	end     int
	receipt *Receipt
}

var chunks = sync.Pool{New: func() any { return &chunk{data: make([]byte, 0, chunkSize)} }}

// settle reports that the first written bytes of c have left, and recycles c.
func (c *chunk) settle(written int) {
	for _, m := range c.marks {
		m.receipt.release(m.end <= written)
	}
	if cap(c.data) == chunkSize {
		clear(c.marks)
		*c = chunk{data: c.data[:0], marks: c.marks[:0]}
		chunks.Put(c)
	}
}

// An outbox is one peer's queue. Many goroutines add to it and one takes.
type outbox struct {
	wake chan struct{}

	mu              sync.Mutex
	head, tail      *chunk
	messages, bytes int // those being written included
	sealed          bool
}

// add queues frames. The caller holds mu, and calls signal afterwards.
func (o *outbox) add(wire []byte) *chunk {
	c := o.tail
	if c == nil || len(wire) > cap(c.data)-len(c.data) {
		if len(wire) > chunkSize {
			c = &chunk{data: make([]byte, 0, len(wire))}
		} else {
			c, _ = chunks.Get().(*chunk)
		}
		if o.tail == nil {
			o.head = c
		} else {
			o.tail.next = c
		}
		o.tail = c
	}
	c.data = append(c.data, wire...)
	o.bytes += len(wire)
	return c
}

// addMessage is add for a message.
func (o *outbox) addMessage(m *Message) {
	c := o.add(m.Wire)
	c.messages++
	o.messages++
	if m.Receipt != nil {
		m.Receipt.holders.Add(1)
		c.marks = append(c.marks, mark{len(c.data), m.Receipt})
	}
}

// control queues a command or a subscription, unless more than limit bytes wait.
func (o *outbox) control(wire []byte, limit int) {
	o.mu.Lock()
	if !o.sealed && o.bytes <= limit {
		o.add(wire)
	}
	o.mu.Unlock()
	o.signal()
}

func (o *outbox) signal() {
	select {
	case o.wake <- struct{}{}:
	default:
	}
}

// take appends the oldest chunks to into. They count against the limits until done.
func (o *outbox) take(into []*chunk) (taken []*chunk, sealed bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.head != nil && len(into) < chunksPerWrite {
		into, o.head = append(into, o.head), o.head.next
	}
	if o.head == nil {
		o.tail = nil
	}
	return into, o.sealed
}

func (o *outbox) done(messages, bytes int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.messages -= messages
	o.bytes -= bytes
}

// seal turns away whatever comes from now on.
func (o *outbox) seal() {
	o.mu.Lock()
	o.sealed = true
	o.mu.Unlock()
	o.signal()
}

// abandon gives up what waits, and returns how many messages were never written.
func (o *outbox) abandon() int {
	o.mu.Lock()
	c, messages := o.head, o.messages
	o.head, o.tail, o.messages, o.bytes, o.sealed = nil, nil, 0, 0, true
	o.mu.Unlock()
	for c != nil {
		next := c.next
		c.settle(0)
		c = next
	}
	return messages
}
