package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/switchyard/switchyard/handlers"
	"github.com/switchyard/switchyard/handlers/vitals"
)

type statusCommand struct{}

func (statusCommand) Run(ctx context.Context, a *app) error {
	store, err := a.openStore(ctx)
	if err != nil {
		return err
	}
	return printCollars(ctx, a.out, store)
}

func printCollars(ctx context.Context, out *printer, store handlers.Store) error {
	rows := [][]string{{"COLLAR", "STATUS", "TEMP", "ACTIVITY", "TAKEN", "READINGS", "OPEN ALERTS"}}
	for collar, err := range vitals.Collars(ctx, store) {
		if err != nil {
			return err
		}
		s := collar.State
		temperature, activity, taken := "-", "-", "-"
		if r := s.Latest; r != nil {
			temperature, activity, taken = fmt.Sprintf("%g °C", r.TempC), fmt.Sprint(r.Activity), time.UnixMilli(r.TS).Format(time.DateTime)
		}
		open := strings.Trim(fmt.Sprint(s.Open), "[]")
		rows = append(rows, []string{collar.ID, cmp.Or(string(s.Status), "unknown"), temperature, activity, taken, strconv.Itoa(s.Readings), cmp.Or(open, "-")})
	}
	if len(rows) == 1 {
		out.linef("No collar has been heard yet. Run ingest, worker and collar, or the demo.")
		return nil
	}
	return out.table(rows)
}
