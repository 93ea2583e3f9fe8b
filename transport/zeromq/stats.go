package zeromq

import "github.com/switchyard/switchyard/transport/zeromq/internal/zmtp"

// Stats counts what a [Forwarder] has done since it started. A broker's As
// fills in a *Stats with the same for a transport's present connection.
type Stats struct {
	// Publishers and Subscribers count the peers that are connected now: those
	// that messages come from, and those that they go to.
	Publishers  int `json:"publishers"`
	Subscribers int `json:"subscribers"`
	// Received counts the messages read from publishers.
	Received uint64 `json:"received"`
	// Sent counts the messages written, once for each subscriber.
	Sent uint64 `json:"sent"`
	// Dropped counts the messages that did not fit a queue, or were still in
	// it when its reader left, once for each queue.
	Dropped uint64 `json:"dropped"`
	// Refused counts the peers that failed the handshake or broke a limit.
	Refused uint64 `json:"refused"`
}

func readStats(pub *zmtp.Pub, sub *zmtp.Sub, c *zmtp.Counters) Stats {
	return Stats{
		Publishers: sub.Peers(), Subscribers: pub.Peers(),
		Received: c.Received.Load(), Sent: c.Sent.Load(), Dropped: c.Dropped.Load(), Refused: c.Refused.Load(),
	}
}
