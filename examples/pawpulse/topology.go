package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
)

type topologyCommand struct{}

// Run only has to open the configuration, which declares all that it names.
func (topologyCommand) Run(ctx context.Context, a *app) error {
	config, err := a.config()
	if err != nil {
		return err
	}
	b, err := a.open(ctx, config, nil)
	if err != nil {
		return err
	}
	a.out.linef("Declared on %s.", addresses(b))
	rows := [][]string{{"SUBSCRIPTION", "CHANNEL", "TRANSPORT", "TOPICS", "RETRY", "PARKING"}}
	var sessions []string
	for _, name := range slices.Sorted(maps.Keys(config.Subscriptions)) {
		s := config.Subscriptions[name]
		on := config.Channels[s.Channel].Transport
		rows = append(rows, []string{name, s.Channel, on, strings.Join(s.Topics, " "), strings.Trim(fmt.Sprint(s.Retry), "[]"), s.Parking})
		if can, err := b.Capabilities(on); err == nil && !can.DeclaresSubscriptions {
			sessions = append(sessions, name)
		}
	}
	if err := a.out.table(rows); err != nil {
		return err
	}
	for _, name := range sessions {
		a.out.linef("%s is an MQTT session: it keeps messages from the first time that it is consumed.", name)
	}
	return nil
}
