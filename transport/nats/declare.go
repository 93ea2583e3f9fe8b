package nats

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/switchyard/switchyard/transport/driver"
)

func (c *conn) Declare(ctx context.Context, topology driver.Topology) error {
	streams, consumers, err := c.plan(topology)
	if err != nil {
		return driver.Permanent(err)
	}
	if slices.ContainsFunc(streams, func(p streamPlan) bool { return p.AllowMsgSchedules }) {
		if err := checkVersion(c.nc.ConnectedServerVersion()); err != nil {
			return err
		}
	}
	return c.do(ctx, func(ctx context.Context, js *session) error {
		for _, p := range streams {
			if err := c.declareStream(ctx, js, p); err != nil {
				return fmt.Errorf("%v: %w", p, err)
			}
		}
		for _, p := range consumers {
			if err := c.declareConsumer(ctx, js, p); err != nil {
				return fmt.Errorf("%v: %w", p, err)
			}
		}
		return nil
	})
}

// checkVersion is needed because an older server ignores what it does not know,
// and would keep every retry for ever.
func checkVersion(version string) error {
	var major, minor int
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err == nil && major*1000+minor < 2012 {
		return driver.Permanent(fmt.Errorf("the server is NATS %s, and retries need the message schedules of 2.12; upgrade it, or set failures: to another transport", version))
	}
	return nil
}

var errMissing = driver.Permanent(errors.New("it does not exist, and declare is false; create it with `switchyard topology apply` and an account that may"))

func (c *conn) declareStream(ctx context.Context, js *session, p streamPlan) error {
	stream, err := js.Stream(ctx, p.Name)
	switch {
	case err == nil:
		return clash(p.clashes(stream.CachedInfo().Config))
	case !errors.Is(err, jetstream.ErrStreamNotFound):
		return err
	case p.existing:
		return errMissing
	}
	if _, err = js.CreateStream(ctx, p.StreamConfig); err == nil {
		c.log.Debug("created a NATS stream", "stream", p.Name)
	}
	return err
}

func (c *conn) declareConsumer(ctx context.Context, js *session, p consumerPlan) error {
	have, err := consumerInfo(ctx, js, p)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		if p.existing {
			return errMissing
		}
		return c.createConsumer(ctx, js, p)
	}
	if err != nil {
		return err
	}
	config := have.Config
	if err := clash(p.clashes(config)); err != nil {
		return err
	}
	changes := p.changes(config)
	if len(changes) == 0 || p.existing {
		return nil
	}
	config.FilterSubject, config.FilterSubjects, config.AckWait = "", p.FilterSubjects, p.AckWait
	if _, err = js.UpdateConsumer(ctx, p.stream, config); err == nil {
		c.log.Info("updated a NATS consumer", "stream", p.stream, "consumer", p.Durable, "changes", changes)
	}
	return err
}

func (c *conn) createConsumer(ctx context.Context, js *session, p consumerPlan) error {
	stream, err := js.Stream(ctx, p.stream)
	if err != nil {
		return err
	}
	config := stream.CachedInfo().Config
	if config.Retention == jetstream.WorkQueuePolicy {
		p.DeliverPolicy = jetstream.DeliverAllPolicy // the only one that such a stream allows
	}
	if limit := config.ConsumerLimits.MaxAckPending; limit > 0 {
		p.MaxAckPending = limit
	}
	if _, err = js.CreateConsumer(ctx, p.stream, p.ConsumerConfig); err == nil {
		c.log.Debug("created a NATS consumer", "stream", p.stream, "consumer", p.Durable)
	}
	return err
}

func consumerInfo(ctx context.Context, js *session, p consumerPlan) (*jetstream.ConsumerInfo, error) {
	consumer, err := js.Consumer(ctx, p.stream, p.Durable)
	if errors.Is(err, jetstream.ErrNotPullConsumer) {
		return nil, clash([]string{difference("the mode", "push", "pull")})
	}
	if err != nil {
		return nil, err
	}
	return consumer.CachedInfo(), nil
}

func (c *conn) Drift(ctx context.Context, topology driver.Topology) ([]string, error) {
	streams, consumers, err := c.plan(topology)
	if err != nil {
		return nil, err
	}
	return call(ctx, c, func(ctx context.Context, js *session) (drift []string, _ error) {
		note := func(what fmt.Stringer, differences ...string) {
			for _, d := range differences {
				drift = append(drift, fmt.Sprintf("%v: %s", what, d))
			}
		}
		for _, p := range streams {
			switch stream, err := js.Stream(ctx, p.Name); {
			case errors.Is(err, jetstream.ErrStreamNotFound):
				note(p, "it is missing")
			case err != nil:
				return nil, fmt.Errorf("%v: %w", p, err)
			default:
				note(p, p.clashes(stream.CachedInfo().Config)...)
			}
		}
		for _, p := range consumers {
			switch have, err := consumerInfo(ctx, js, p); {
			case errors.Is(err, jetstream.ErrStreamNotFound), errors.Is(err, jetstream.ErrConsumerNotFound):
				note(p, "it is missing")
			case driver.IsPermanent(err):
				note(p, err.Error())
			case err != nil:
				return nil, fmt.Errorf("%v: %w", p, err)
			default:
				note(p, append(p.clashes(have.Config), p.changes(have.Config)...)...)
			}
		}
		return drift, nil
	})
}
