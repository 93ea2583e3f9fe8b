package embedded

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

const user = "switchyard"

// MQTT has an account of its own, so that its clients, who have no token, reach
// neither the channels nor the stores.
const accounts = `accounts {
	switchyard { jetstream: enabled }
	mqtt { jetstream: enabled }
}`

// startServer starts a server as r says, and fills in r's address and token.
func startServer(r *record, log *slog.Logger) (*server.Server, error) {
	r.Token = rand.Text()
	options, err := serverOptions(r)
	if err != nil {
		return nil, err
	}
	s, err := server.NewServer(options)
	if err != nil {
		return nil, err
	}
	logger := &serverLog{log: log}
	s.SetLogger(logger, false, false)
	s.Start()
	for !s.ReadyForConnections(50*time.Millisecond) && logger.fatal.Load() == nil && s.Running() {
		continue
	}
	if fatal := logger.fatal.Load(); fatal != nil || !s.Running() {
		stopServer(s)
		return nil, errors.New(*cmp.Or(fatal, new("it stopped at once")))
	}
	r.Address = s.Addr().String()
	return s, nil
}

func stopServer(s *server.Server) {
	s.Shutdown()
	s.WaitForShutdown()
}

func serverOptions(r *record) (*server.Options, error) {
	o := &server.Options{}
	if err := o.ProcessConfigString(accounts); err != nil {
		return nil, err
	}
	o.ServerName, o.Host, o.Port, o.NoSigs = name, "127.0.0.1", server.RANDOM_PORT, true
	o.JetStream, o.StoreDir, o.SyncAlways, o.DisableJetStreamBanner = true, filepath.Join(r.dir, storeDir), r.Sync, true
	o.MaxPayload, o.AuthTimeout = 8<<20, 30
	for _, account := range o.Accounts {
		if account.Name == user {
			o.Users = append(o.Users, &server.User{
				Username: user, Password: r.Token, Account: account,
				AllowedConnectionTypes: map[string]struct{}{"STANDARD": {}},
			})
		} else if p := r.MQTT; p != nil {
			if p.Username == user {
				return nil, fmt.Errorf("the username %q is the server's own; give the MQTT port another", user)
			}
			o.Users = append(o.Users, &server.User{
				Username: cmp.Or(p.Username, "anonymous"), Password: cmp.Or(p.Password, rand.Text()), Account: account,
				AllowedConnectionTypes: map[string]struct{}{"MQTT": {}},
			})
			if p.Username == "" {
				o.MQTT.NoAuthUser = "anonymous"
			}
			host, port, _ := net.SplitHostPort(r.MQTTAddress) // as a listener gave it
			o.MQTT.Host = host
			o.MQTT.Port, _ = strconv.Atoi(port)
			// What a client left unacked comes again only after this, not when it reconnects.
			o.MQTT.AckWait = 3 * time.Second
		}
	}
	return o, nil
}

// serverLog keeps the server's chatter out of the program's log, and keeps its
// fatal errors from ending the program.
type serverLog struct {
	log   *slog.Logger
	fatal atomic.Pointer[string]
}

func (*serverLog) Noticef(string, ...any) {}
func (*serverLog) Debugf(string, ...any)  {}
func (*serverLog) Tracef(string, ...any)  {}

func (l *serverLog) Warnf(format string, args ...any) {
	l.log.Debug("the embedded server warns", "warning", fmt.Sprintf(format, args...))
}

func (l *serverLog) Errorf(format string, args ...any) {
	l.log.Warn("the embedded server reports an error", "error", fmt.Sprintf(format, args...))
}

func (l *serverLog) Fatalf(format string, args ...any) {
	l.fatal.CompareAndSwap(nil, new(fmt.Sprintf(format, args...)))
	l.Errorf(format, args...)
}
