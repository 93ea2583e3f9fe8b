package console

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/switchyard/switchyard/transport"
)

type spooled struct {
	ID      string    `json:"id"`
	Channel string    `json:"channel"`
	Topic   string    `json:"topic"`
	Time    time.Time `json:"time,omitzero"`
	Size    int       `json:"size"`
	Refusal string    `json:"refusal,omitempty"`
}

// A spoolPart is the number of waiting or of refused messages, and the first page of them.
type spoolPart struct {
	Count    int       `json:"count"`
	Messages []spooled `json:"messages"`
}

func (c *Console) spool(w http.ResponseWriter, r *http.Request) error {
	spool, err := c.broker.Spool(r.FormValue("transport"))
	if err != nil {
		return notFound(err)
	}
	waiting, refused := &spoolPart{Messages: []spooled{}}, &spoolPart{Messages: []spooled{}}
	for m, err := range spool.List(r.Context()) {
		if err != nil {
			return err
		}
		part := waiting
		if m.Refusal != "" {
			part = refused
		}
		if part.Count++; part.Count <= pageSize {
			part.Messages = append(part.Messages, spooled{clip(m.ID, maxField), m.Channel, clip(m.Topic, maxField), writable(m.Time), len(m.Body), clip(redact(m.Refusal), maxError)})
		}
	}
	return answer(w, http.StatusOK, map[string]*spoolPart{"waiting": waiting, "refused": refused})
}

func (c *Console) replaySpool(w http.ResponseWriter, r *http.Request) error {
	return c.onRefused(w, r, "replay", (*transport.Spool).Replay)
}

func (c *Console) dropSpool(w http.ResponseWriter, r *http.Request) error {
	return c.onRefused(w, r, "drop", (*transport.Spool).Drop)
}

func (c *Console) onRefused(w http.ResponseWriter, r *http.Request, action string, act func(*transport.Spool, context.Context) (int, error)) error {
	request, err := decode[struct {
		Transport string `json:"transport"`
		Count     int    `json:"count"`
	}](w, r)
	if err != nil {
		return err
	}
	spool, err := c.broker.Spool(request.Transport)
	if err != nil {
		return notFound(err)
	}
	refused := 0
	for _, channel := range c.broker.Health().Channels {
		if channel.Transport == request.Transport {
			refused += channel.SpoolRefused
		}
	}
	if refused > request.Count {
		return &refusal{http.StatusConflict, fmt.Sprintf("The spool now holds %d refused messages, not %d. Read it again.", refused, request.Count)}
	}
	n, err := act(spool, r.Context())
	c.options.Logger.Info("console: "+action+" of refused messages in the spool", "transport", request.Transport, "messages", n, "visitor", r.RemoteAddr)
	if err != nil {
		return err
	}
	return answer(w, http.StatusOK, map[string]int{"done": n})
}
