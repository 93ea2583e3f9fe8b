package mqtt

import (
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/switchyard/switchyard/internal/ids"
	"github.com/switchyard/switchyard/transport/driver"
)

// sessionID derives a client id from a subscription's address. No two addresses
// share one, and it has no dot, which the embedded server refuses. Brokers store
// sessions under it: another spelling would abandon what they hold.
func sessionID(address string) string {
	var id strings.Builder
	id.WriteString("switchyard-s-")
	for _, c := range []byte(address) {
		switch {
		case c >= 'a' && c <= 'z', c >= 'A' && c <= 'Z', c >= '0' && c <= '9', c == '-':
			id.WriteByte(c)
		case c == '.':
			id.WriteByte('_')
		default:
			fmt.Fprintf(&id, "%%%02X", c)
		}
	}
	return id.String()
}

// process tells this process from every other.
var process = rand.Text()

func publisherID(t *driver.Transport, settings TransportBlock) string {
	switch {
	case settings.ClientID != "":
		return settings.ClientID
	case settings.Will != nil:
		// Reconnecting under the same id ends the old connection there and then.
		// Left to time out, it would fire its will after we are back.
		return "switchyard-p-" + ids.Derive(process, fmt.Sprintf("%p", t))
	}
	return "switchyard-p-" + rand.Text()
}

func watcherID() string { return "switchyard-w-" + rand.Text() }
