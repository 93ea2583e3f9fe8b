package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/switchyard/switchyard/examples/transit/internal/dataservice"
	"github.com/switchyard/switchyard/examples/transit/internal/inference"
	"github.com/switchyard/switchyard/examples/transit/internal/messages"
)

// conclude follows one report through the system, and prints the counts.
func (d *demo) conclude() error {
	sum := d.ledger.tally()
	if err := d.stopArchiver(); err != nil {
		return err
	}
	// What the archive holds is read back from its files.
	var reports, positions int
	var reportFound, positionFound bool
	err := readArchive(d.Dir, func(channel, uuid string) {
		switch {
		case !d.ledger.wasSent(uuid):
		case channel == messages.RealtimeChannel:
			reports, reportFound = reports+1, reportFound || uuid == sum.newest.UUID
		default:
			positions, positionFound = positions+1, positionFound || uuid == sum.newest.UUID
		}
	})
	if err != nil {
		return err
	}
	err = d.follow(sum.newest, reportFound && positionFound)

	noFix, impossible := sum.dropped[inference.NoFix], sum.dropped[inference.ImpossibleDate]
	fmt.Println()
	row("sent", "%d reports in %v, none more than %v late; %d not accepted", sum.sent, sum.span.Round(10*time.Millisecond), sum.late.Round(time.Millisecond), sum.refused)
	row("received", "%d: %d positions, %d with no fix, %d with an impossible date", sum.positions+noFix+impossible, sum.positions, noFix, impossible)
	row("missed", "%d: %d in steady state, %d at the kill", sum.missedSteady+sum.missedAtKill, sum.missedSteady, sum.missedAtKill)
	row("archived", "%d reports, %d positions", reports, positions)
	if sum.outage.from.IsZero() {
		row("interrupted", "never: no forwarder was killed")
	} else {
		row("interrupted", "%s", sum.outage)
	}
	return err
}

// follow shows where a report's UUID turned up, and fails if it is missing anywhere.
func (d *demo) follow(t trail, archived bool) error {
	if t.UUID == "" {
		return errors.New("no report reached the data service; run with --verbose to see why")
	}
	fmt.Printf("\nThe last position, report %s:\n", t.UUID)
	row("  proxy", "answered the post of %s with that UUID", t.Sent.Format("15:04:05.000"))
	address := d.vehiclesURL + "/" + url.PathEscape(t.vehicle)
	v, err := fetch(address)
	if err != nil {
		return fmt.Errorf("asking the data service at %s: %w", address, err)
	}
	p := v.Position
	if p == nil || p.UUID != t.UUID {
		return fmt.Errorf("%s does not answer with report %s", address, t.UUID)
	}
	row("  "+p.Engine, "found %s %s at %.6f, %.6f", p.Vehicle, motion(p), p.Latitude, p.Longitude)
	row("  data", "answers %s with that UUID and %d predictions", address, len(v.Predictions))
	if !archived {
		return fmt.Errorf("the archive in %s lacks report %s or its position", d.Dir, t.UUID)
	}
	row("  archive", "holds the report and the position")
	return nil
}

func motion(p *messages.Position) string {
	if p.Motion == messages.Moving && p.MPH != nil {
		return fmt.Sprintf("doing %g mph", *p.MPH)
	}
	return string(p.Motion)
}

func fetch(address string) (v dataservice.Vehicle, err error) {
	client := http.Client{Timeout: 30 * time.Second}
	response, err := client.Get(address)
	if err != nil {
		return v, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return v, errors.New(response.Status)
	}
	err = json.NewDecoder(response.Body).Decode(&v)
	return v, err
}
