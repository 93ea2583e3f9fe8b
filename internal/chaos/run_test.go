package chaos_test

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/switchyard/switchyard/broker"
	"github.com/switchyard/switchyard/handlers"
	"github.com/switchyard/switchyard/handlers/redisstore"
	"github.com/switchyard/switchyard/internal/chaos"
	"github.com/switchyard/switchyard/internal/testserver"
	"github.com/switchyard/switchyard/transport/amqp"
	"github.com/switchyard/switchyard/transport/driver"
	"github.com/switchyard/switchyard/transport/mqtt"
	"github.com/switchyard/switchyard/transport/nats"
)

// A run is actors on a stage.
type run struct {
	*testing.T
	*stage
	random   *rand.Rand
	keys     int
	sabotage chaos.Sabotage
	killer   bool
	work     string // extra settings of the subscription

	redis               *testserver.Redis
	store               handlers.Store
	workers, publishers []*process

	fault   string // the one in progress
	applied int
	resumed map[string][]time.Duration
}

func newRun(t *testing.T, s *stage) *run {
	seed := uint64(1)
	if text := os.Getenv("SWITCHYARD_SEED"); text != "" {
		var err error
		if seed, err = strconv.ParseUint(text, 10, 64); err != nil {
			t.Fatalf("SWITCHYARD_SEED: %v", err)
		}
	}
	r := &run{T: t, stage: s, random: rand.New(rand.NewPCG(seed, 0)), keys: 500, resumed: map[string][]time.Duration{}}
	r.redis = testserver.StartRedis(t, testserver.RedisOptions{AppendOnly: true})
	return r
}

func (r *run) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *run) anyOf(processes []*process) *process { return processes[r.random.IntN(len(processes))] }

// await waits for a state, and meanwhile restarts workers that have died, as a
// service manager would.
func (r *run) await(what string, reached func() bool) {
	r.Helper()
	for limit := time.Now().Add(3 * time.Minute); !reached(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(limit) {
			r.Fatalf("timed out waiting until %s (last fault: %s)", what, r.fault)
		}
		for _, w := range r.workers {
			if w.exited() {
				w.checkOutput()
				w.start()
			}
		}
	}
}

func (r *run) addWorker() {
	r.workers = append(r.workers, r.spawn(chaos.Role{Config: r.config("", r.work), StoreURL: r.redis.URL(), Killer: r.killer}))
}

// begin starts the workers and two publishers, one of them with a spool.
func (r *run) begin(rate int) {
	for range r.instances {
		r.addWorker()
	}
	// A quorum queue that is killed just after it was declared does not recover.
	if r.rabbits != nil {
		time.Sleep(2 * time.Second)
	}
	for i, main := range []string{"", fmt.Sprintf("spool: {dir: %q}", r.TempDir())} {
		r.publishers = append(r.publishers, r.spawn(chaos.Role{Config: r.config(main, r.work), First: i, Step: 2, Rate: rate / 2}))
	}
	r.awaitFlow()
}

// awaitFlow returns how long it takes until every publisher has a confirm from
// the broker and a worker has handled a message.
func (r *run) awaitFlow() (took time.Duration) {
	r.Helper()
	since := time.Now()
	groups := [][]*process{r.workers}
	for i := range r.publishers {
		groups = append(groups, r.publishers[i:i+1])
	}
	for _, group := range groups {
		r.await("messages flow", func() bool {
			first, ok := firstFlow(group, since)
			took = max(took, first.Sub(since))
			return ok
		})
	}
	return took
}

func (r *run) resumes() { r.resumed[r.fault] = append(r.resumed[r.fault], r.awaitFlow()) }

// suffer applies n faults: each of the stage's in a seeded order, and so again.
func (r *run) suffer(n int) {
	for r.applied < n {
		for _, i := range r.random.Perm(len(r.faults))[:min(len(r.faults), n-r.applied)] {
			r.apply(r.faults[i])
		}
	}
}

func (r *run) apply(f fault) {
	r.fault = f.name
	r.applied++
	f.apply(r)
	r.awaitFlow()
	r.lasting(200 * time.Millisecond)
}

func (r *run) confirmed() (n int) {
	for _, p := range r.publishers {
		n += len(p.read().notes[chaos.NoteConfirmed])
	}
	return n
}

// finish lets the publishers reach a number of messages, and waits until all
// that they sent has settled. It returns the ledger.
func (r *run) finish(messages int) *ledger {
	for r.confirmed() < messages {
		reached := r.confirmed()
		r.await("more is confirmed", func() bool { return r.confirmed() > reached })
	}
	for _, p := range r.publishers {
		p.Stop(r)
		p.checkOutput()
	}
	options, err := redis.ParseURL(r.redis.URL())
	r.must(err)
	client := redis.NewClient(options)
	r.Cleanup(func() { client.Close() })
	r.store, err = redisstore.New(client, redisstore.Options{})
	r.must(err)

	// The last publisher's configuration has the spool, whose rest this sends.
	config, err := broker.ParseConfig("chaos.yaml", []byte(r.publishers[len(r.publishers)-1].role.Config))
	r.must(err)
	ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
	defer cancel()
	b, err := broker.Open(ctx, config, broker.Options{Drivers: []driver.Driver{amqp.Driver{}, mqtt.Driver{}, nats.Driver{}}, Logger: slog.New(slog.DiscardHandler)})
	r.must(err)
	defer func() { r.must(b.Close(context.Background())) }()

	// A ledger that is short is final once nothing has changed for this long.
	quiet := time.Minute
	if r.sabotage != "" {
		quiet = 8 * time.Second
	}
	var l *ledger
	for changed, size := time.Now(), -1; time.Since(changed) < quiet; {
		if l = r.readLedger(b); len(l.missing()) == 0 {
			break
		}
		if len(l.missing()) != size {
			changed, size = time.Now(), len(l.missing())
		}
		next := time.Now().Add(time.Second)
		r.await("the ledger is read again", func() bool { return time.Now().After(next) })
	}
	// Repeats that still wait must have their chance to do harm.
	r.await("the queues are empty", func() bool {
		depths, err := b.Depths(r.Context(), "work")
		return err == nil && depths.Waiting <= 0 && depths.Suspects <= 0
	})
	for _, w := range r.workers {
		w.Stop(r)
		w.checkOutput()
	}
	return r.readLedger(b)
}

// verify fails the test unless the ledger is clean, and reports the figures.
func (r *run) verify(l *ledger) {
	for _, problem := range l.problems() {
		r.Error(problem)
	}
	r.Logf("%s: %d messages confirmed, %d faults, %d lost, %d applied twice, %d parked",
		r.name, len(l.confirmed), r.applied, len(l.missing()), len(l.repeated()), len(l.parked))
	for _, name := range slices.Sorted(maps.Keys(r.resumed)) {
		times := slices.Sorted(slices.Values(r.resumed[name]))
		r.Logf("%s: after %q service resumed in %.2f s (median of %d), at worst %.2f s",
			r.name, name, times[len(times)/2].Seconds(), len(times), times[len(times)-1].Seconds())
	}
}
