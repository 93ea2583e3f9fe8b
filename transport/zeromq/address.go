package zeromq

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/switchyard/switchyard/envelope"
	"github.com/switchyard/switchyard/transport/driver"
	"github.com/switchyard/switchyard/transport/zeromq/internal/zmtp"
)

// An address maps the topics of one channel to first frames and back.
type address struct {
	bare string // the frame of the empty topic
	stem string // what every other topic follows
}

func addressOf(c *driver.Channel) (address, error) {
	block, err := driver.Decode[ChannelBlock](c.Blocks)
	if c.Address == "" {
		return address{}, err
	}
	return address{bare: c.Address, stem: c.Address + cmp.Or(block.Separator, "/")}, err
}

func (a address) appendFrame(buf []byte, topic string) []byte {
	if topic == "" {
		return append(buf, a.bare...)
	}
	return append(append(buf, a.stem...), topic...)
}

// topic returns the topic of a first frame, if it belongs to the channel.
// ZeroMQ matches by prefix, so the channel "time" is sent "timetable" too.
func (a address) topic(frame []byte) (string, bool) {
	if string(frame) == a.bare {
		return "", true
	}
	if len(frame) < len(a.stem) || string(frame[:len(a.stem)]) != a.stem {
		return "", false
	}
	topic := string(frame[len(a.stem):])
	if envelope.CheckTopic(topic) != nil { // a foreign publisher's
		topic = envelope.Topic(strings.Split(topic, ".")...)
	}
	return topic, true
}

// prefix returns the longest subscription that covers all that pattern matches.
func (a address) prefix(pattern string) string {
	// A foreign publisher does not escape, so an escape ends the literal part too.
	if i := strings.IndexAny(pattern, "*#%"); i >= 0 {
		pattern = strings.TrimSuffix(pattern[:i], ".")
	}
	prefix := a.appendFrame(nil, pattern)
	return string(prefix[:min(len(prefix), zmtp.MaxTopic)])
}

func checkChannels(channels []*driver.Channel) error {
	var errs []error
	for _, c := range channels {
		a, err := addressOf(c)
		errs = append(errs, err)
		if len(a.stem) >= zmtp.MaxTopic {
			errs = append(errs, fmt.Errorf("channel %q: its address leaves no room for a topic in %d bytes; shorten it", c.Name, zmtp.MaxTopic))
		}
		for _, other := range channels {
			if a.stem != "" && strings.HasPrefix(other.Address, a.stem) {
				errs = append(errs, fmt.Errorf("channel %q: its address %q would be read as a topic of channel %q; change one of the addresses", other.Name, other.Address, c.Name))
			}
		}
	}
	return errors.Join(errs...)
}
