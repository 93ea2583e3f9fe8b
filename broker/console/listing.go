package console

import (
	"bytes"
	"cmp"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/switchyard/switchyard/transport"
)

// These bound a listing's memory, however many messages are parked.
const (
	pageSize   = 50
	windowSize = 20 * pageSize // the rows that one reading keeps for paging on
	maxRows    = 3000
	maxGroups  = 200
	keptBytes  = 4 << 20  // of whole messages, which then open without another reading
	keptEach   = 32 << 10 // the largest of them

	// otherGroup takes the errors beyond maxGroups.
	otherGroup = "other"
	differs    = "…"
)

// A query says what one reading of a parking lot is for: an overview of its
// groups, a window of one group from a position on, or the message with a key.
type query struct {
	subscription string
	search       string // in lower case
	group        string
	from         int
	key          string
}

// A listing is what one reading found.
type listing struct {
	query  query
	at     time.Time
	read   int // with those that the search left out
	groups map[string]*group
	whole  map[string]transport.Parked // by key
	rows   int
	bytes  int
}

// A group is the messages whose errors have one pattern.
type group struct {
	ID string `json:"id"`
	// Error is their first line, with … for each word that differs.
	Error  string    `json:"error"`
	Varies bool      `json:"varies"`
	Count  int       `json:"count"`
	Oldest time.Time `json:"oldest,omitzero"`
	Newest time.Time `json:"newest,omitzero"`

	first  string
	common []string // the pieces of Error
	rows   []row    // consecutive, from the query's position
}

// A row is a message in a list.
type row struct {
	Key           string    `json:"key"`
	ID            string    `json:"id"`
	Type          string    `json:"type"`
	Topic         string    `json:"topic"`
	CorrelationID string    `json:"correlation_id"`
	Error         string    `json:"error"`
	Attempts      int       `json:"attempts"`
	ParkedAt      time.Time `json:"parked_at,omitzero"`
	Size          int       `json:"size"`
}

func newRow(p transport.Parked) row {
	return row{
		Key: keyOf(p), ID: clip(p.ID, maxField), Type: clip(p.Type, maxField), Topic: clip(p.Topic, maxField),
		CorrelationID: clip(p.CorrelationID, maxField), Error: clip(reasonOf(p), maxError),
		Attempts: p.Attempts, ParkedAt: writable(p.ParkedAt), Size: len(p.Body),
	}
}

// keyOf tells apart two messages with one id, and one message parked twice.
func keyOf(p transport.Parked) string {
	return digest(fmt.Sprintf("%q %q %d %d", p.ID, p.Topic, p.ParkedAt.UnixNano(), crc32.ChecksumIEEE(p.Body)))
}

// reasonOf is p's error as it may be shown. A foreign publisher can make one of any length.
func reasonOf(p transport.Parked) string { return clip(redact(p.Error), maxHeader) }

func groupOf(p transport.Parked) string { return digest(pattern(pieces(reasonOf(p)))) }

// mentions reports whether p holds search, which is in lower case.
func mentions(p transport.Parked, search string) bool {
	holds := func(text string) bool { return strings.Contains(strings.ToLower(text), search) }
	return search == "" || slices.ContainsFunc([]string{p.ID, p.Type, p.Topic, p.CorrelationID, traceID(p.Headers)}, holds) ||
		holds(reasonOf(p)) || holds(string(p.Body))
}

func newListing(q query) *listing {
	return &listing{query: q, at: time.Now(), groups: map[string]*group{}, whole: map[string]transport.Parked{}}
}

// add takes the lot's next message, and reports whether the query needs more.
func (l *listing) add(p transport.Parked) bool {
	l.read++
	q := l.query
	if q.key != "" {
		if keyOf(p) == q.key {
			l.whole[q.key] = p
		}
		return len(l.whole) == 0
	}
	if !mentions(p, q.search) {
		return true
	}
	g := l.groupFor(reasonOf(p))
	position := g.Count
	g.count(writable(p.ParkedAt))
	if q.group != "" {
		if g.ID == q.group && position >= q.from {
			l.keep(g, p)
		}
		return l.rows < windowSize
	}
	// A rare error at the far end of the lot still gets its first page.
	if len(g.rows) == position && l.rows < maxRows && (position < pageSize || l.rows < windowSize) {
		l.keep(g, p)
	}
	return true
}

func (l *listing) groupFor(reason string) *group {
	parts := pieces(reason)
	id := digest(pattern(parts))
	if l.groups[id] == nil && len(l.groups) >= maxGroups {
		if l.groups[otherGroup] == nil {
			l.groups[otherGroup] = &group{ID: otherGroup, Error: "Other errors", Varies: true}
		}
		return l.groups[otherGroup]
	}
	g := l.groups[id]
	if g == nil {
		g = &group{ID: id, Error: clip(strings.Join(parts, ""), maxError), first: reason, common: parts}
		l.groups[id] = g
	}
	g.Varies = g.Varies || reason != g.first
	for i, part := range g.common {
		if part != parts[i] && part != differs { // one pattern has one number of pieces
			g.common[i] = differs
			g.Error = clip(strings.Join(g.common, ""), maxError)
		}
	}
	return g
}

func (g *group) count(parkedAt time.Time) {
	g.Count++
	if parkedAt.After(g.Newest) {
		g.Newest = parkedAt
	}
	if g.Oldest.IsZero() || !parkedAt.IsZero() && parkedAt.Before(g.Oldest) {
		g.Oldest = parkedAt
	}
}

func (l *listing) keep(g *group, p transport.Parked) {
	r := newRow(p)
	g.rows, l.rows = append(g.rows, r), l.rows+1
	size := len(p.Body) + len(p.Error) + len(p.ID) + len(p.Type) + len(p.Topic) + len(p.CorrelationID) + len(p.CausationID)
	for name, value := range p.Headers {
		size += len(name) + len(value) + 32
	}
	if size <= keptEach && l.bytes+size <= keptBytes {
		p.Body = bytes.Clone(p.Body) // it may be a slice of a driver's larger buffer
		l.whole[r.Key], l.bytes = p, l.bytes+size
	}
}

// largestFirst returns the groups in the order in which they are shown.
func (l *listing) largestFirst() []*group {
	groups := slices.AppendSeq(make([]*group, 0, len(l.groups)), maps.Values(l.groups))
	slices.SortFunc(groups, func(a, b *group) int { return cmp.Or(b.Count-a.Count, cmp.Compare(a.Error, b.Error)) })
	return groups
}

// page returns the rows that the listing has of a group, from offset on.
func (l *listing) page(id string, offset int) []row {
	g, start := l.groups[id], offset-l.query.from
	if g == nil || start >= len(g.rows) {
		return []row{}
	}
	return g.rows[start:min(start+pageSize, len(g.rows))]
}
