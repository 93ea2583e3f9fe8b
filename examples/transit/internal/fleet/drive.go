package fleet

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"
)

const (
	// connections is how many posts can be under way. The buses share them, as behind a carrier's gateway.
	connections = 128
	// tick is how often the reports that have fallen due are sent.
	tick = 5 * time.Millisecond
)

// A Fleet is buses that each post a report at an interval, evenly spread over it.
type Fleet struct {
	// URL is the proxy's route for posts.
	URL      string
	Buses    int
	Interval time.Duration
	// Posted hears of each report. It is called concurrently.
	Posted func(Result)
}

// A Result is what came of one post.
type Result struct {
	// UUID is the id that the proxy gave the report, if it got that far.
	UUID string
	// Due is when the report should have left, and Sent when it did.
	Due, Sent time.Time
	Err       error
}

// Drive posts every report that falls due within duration, or without end if
// that is 0, until ctx ends. A report that fails is not sent again: the next is better.
func (f Fleet) Drive(ctx context.Context, duration time.Duration) {
	client := &http.Client{Timeout: 30 * time.Second, Transport: &http.Transport{MaxIdleConnsPerHost: connections, MaxConnsPerHost: connections}}
	defer client.CloseIdleConnections()
	start := time.Now()
	offset := func(i int) time.Duration {
		return time.Duration(i/f.Buses)*f.Interval + time.Duration(i%f.Buses)*(f.Interval/time.Duration(f.Buses))
	}

	var posters sync.WaitGroup
	defer posters.Wait()
	due := make(chan int)
	defer close(due)
	for range connections {
		posters.Go(func() {
			for i := range due {
				r := Result{Due: start.Add(offset(i)), Sent: time.Now()}
				r.UUID, r.Err = f.post(client, i, r.Due)
				f.Posted(r)
			}
		})
	}
	for i := 0; ctx.Err() == nil && (duration == 0 || offset(i) < duration); i++ {
		if wait := offset(i) - time.Since(start); wait > 0 {
			select {
			case <-time.After(max(wait, tick)):
			case <-ctx.Done():
				return
			}
		}
		due <- i
	}
}

func (f Fleet) post(client *http.Client, i int, now time.Time) (uuid string, err error) {
	body, err := json.Marshal(bus(i%f.Buses).report(i/f.Buses, now))
	if err != nil {
		return "", err
	}
	response, err := client.Post(f.URL, "application/json", bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(io.LimitReader(response.Body, 200))
	if response.StatusCode != http.StatusOK {
		err = fmt.Errorf("the proxy answered %d %q", response.StatusCode, bytes.TrimSpace(text))
	}
	return response.Header.Get("Switchyard-Id"), err
}
