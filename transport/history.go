package transport

import (
	"cmp"
	"maps"
	"strconv"
	"time"

	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/internal/ids"
	"github.com/switchyard/switchyard/transport/driver"
	"github.com/switchyard/switchyard/transport/internal/limits"
)

// A copy in a rung, among the suspects or in the parking lot is the envelope
// itself, whatever the channel's format, with its history in these headers.
const (
	headerVersion   = "switchyard-copy"
	headerTopic     = "switchyard-topic"
	headerAttempts  = "switchyard-attempts"
	headerError     = "switchyard-error"
	headerFailedAt  = "switchyard-failed-at"
	headerRetained  = "switchyard-retained"
	headerUndecoded = "switchyard-undecoded"

	copyVersion  = "1"
	maxErrorText = 1024
)

type history struct {
	copied    bool
	attempts  int
	reason    string
	failedAt  time.Time
	retained  bool
	undecoded bool // the body is still the whole payload
}

// pack makes the copy of a message.
func pack(e envelope.Envelope, native driver.Native, h history) driver.Message {
	headers := make(map[string]string, len(e.Headers)+5)
	maps.Copy(headers, e.Headers)
	headers[headerVersion] = copyVersion
	headers[headerTopic] = e.Topic
	headers[headerAttempts] = strconv.Itoa(h.attempts)
	if h.reason != "" {
		headers[headerError] = clip(h.reason, maxErrorText)
		headers[headerFailedAt] = h.failedAt.UTC().Format(time.RFC3339Nano)
	}
	if h.retained {
		headers[headerRetained] = "true"
	}
	if h.undecoded {
		headers[headerUndecoded] = "true"
	}
	e.Topic, e.Headers = "", headers
	// A foreign publisher's fields may be longer than the copy's broker takes,
	// and a copy that cannot be made would hold its prefetch slot for ever.
	for _, id := range []*string{&e.ID, &e.CorrelationID, &e.CausationID} {
		if len(*id) > limits.MaxField {
			*id = ids.Derive(*id)
		}
	}
	for _, text := range []*string{&e.Type, &e.ReplyTo, &e.ContentType} {
		*text = clip(*text, limits.MaxField)
	}
	return driver.Message{Envelope: e, Native: native}
}

// unpack turns what a driver received, be it an original or a copy, into the
// envelope that was published. The error says that its format is wrong.
func (s *subscription) unpack(in *driver.Delivery) (history, error) {
	h := history{retained: in.Retained, undecoded: true}
	if headers := in.Headers; headers[headerVersion] != "" {
		h = history{copied: true, reason: headers[headerError], retained: headers[headerRetained] != "", undecoded: headers[headerUndecoded] != ""}
		// Anyone can write these headers, and what does not parse counts as absent.
		h.attempts, _ = strconv.Atoi(headers[headerAttempts])
		h.attempts = max(h.attempts, 0)
		h.failedAt, _ = time.Parse(time.RFC3339Nano, headers[headerFailedAt])
		in.Topic = headers[headerTopic]
		for _, name := range [...]string{headerVersion, headerTopic, headerAttempts, headerError, headerFailedAt, headerRetained, headerUndecoded} {
			delete(headers, name)
		}
	}
	if h.undecoded {
		if err := s.channel.decode(&in.Envelope); err != nil {
			return h, err
		}
		h.undecoded = false
	}
	in.Type = cmp.Or(in.Type, s.Type)
	return h, nil
}
