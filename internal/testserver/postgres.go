package testserver

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// PostgresOptions configure [StartPostgres].
type PostgresOptions struct {
	Password string // of the user "postgres"; default "postgres"
	TLS      TLSMode
	Config   string // more lines for postgresql.conf
}

// Postgres is a PostgreSQL server. Its URL is postgres://, with all that a client needs in the query.
// It does not sync its files, so it survives Kill but would not survive the machine.
type Postgres struct {
	*Server
	bin string
}

// StartPostgres starts a PostgreSQL server. PostgreSQL refuses to run as root, so for root it runs as nobody.
func StartPostgres(t testing.TB, opts PostgresOptions) *Postgres {
	t.Helper()
	bin := filepath.Dir(programThat(t, "initdb", "PostgreSQL", func(path string) bool {
		return unprivileged(exec.Command(path, "--version")).Run() == nil
	}))
	s := newServer(t, "postgres", "postgres", "postgres", opts.TLS)
	password := cmp.Or(opts.Password, "postgres")
	s.url.User, s.url.Path = url.UserPassword("postgres", password), "/postgres"

	query := url.Values{"sslmode": {"disable"}}
	hba := "host all all 127.0.0.1/32 scram-sha-256"
	conf := fmt.Sprintf("port = %d\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\nfsync = off\n", s.port) +
		// With no shared memory outside its folder, a killed server leaves none behind but one small segment.
		"shared_buffers = 16MB\ndynamic_shared_memory_type = mmap\nmax_connections = 300\nlc_messages = 'C'\n"
	if c := s.Certs; c != nil {
		query = url.Values{"sslmode": {"verify-full"}, "sslrootcert": {c.CAFile}}
		hba = "hostssl all all 127.0.0.1/32 scram-sha-256"
		conf += "ssl = on\n"
		for setting, path := range map[string]string{"ssl_ca_file": c.CAFile, "ssl_cert_file": c.ServerCertFile, "ssl_key_file": c.ServerKeyFile} {
			pem, err := os.ReadFile(path)
			must(t, "configuring postgres", err)
			conf += fmt.Sprintf("%s = '%s'\n", setting, s.write(t, setting, string(pem)))
		}
		if opts.TLS == MutualTLS {
			hba += " clientcert=verify-ca"
			query.Set("sslcert", c.ClientCertFile)
			query.Set("sslkey", c.ClientKeyFile)
		}
	}
	s.url.RawQuery = query.Encode()
	conf += fmt.Sprintf("hba_file = '%s'\n", s.write(t, "hba.conf", hba+"\n"))
	confFile, passwordFile := s.write(t, "postgresql.conf", conf+opts.Config+"\n"), s.write(t, "password", password)
	if os.Geteuid() == 0 {
		must(t, "configuring postgres", filepath.WalkDir(s.dir, func(path string, _ fs.DirEntry, err error) error {
			return cmp.Or(err, os.Chown(path, nobody, nobody))
		}))
	}

	data := filepath.Join(s.dir, "data")
	initdb := exec.Command(filepath.Join(bin, "initdb"), "-D", data, "-U", "postgres", "--pwfile", passwordFile, "--no-sync", "--no-locale", "-E", "UTF8")
	initdb.Dir = s.dir
	run(t, unprivileged(initdb))

	s.command = func() *exec.Cmd {
		return unprivileged(exec.Command(filepath.Join(bin, "postgres"), "-D", data, "-c", "config_file="+confFile))
	}
	s.ready = func(p *Process) bool { return strings.Contains(p.Output(), "ready to accept connections") }
	s.polite = syscall.SIGINT // SIGTERM would wait for the clients to leave
	s.own(t)
	t.Cleanup(func() { // a killed server would leave that segment behind
		if p := s.current(); p != nil {
			p.Signal(syscall.SIGQUIT)
			poll(Patience, p.exited)
		}
	})
	s.Start(t)
	return &Postgres{Server: s, bin: bin}
}

// NewDatabase creates an empty database and returns its URL.
func (p *Postgres) NewDatabase(t testing.TB) string {
	t.Helper()
	name := "test_" + strings.ToLower(rand.Text())
	p.SQL(t, "CREATE DATABASE "+name)
	u := p.url
	u.Path = "/" + name
	return u.String()
}

// SQL runs a statement in the database "postgres" and returns its rows, one to a line.
func (p *Postgres) SQL(t testing.TB, statement string) string {
	t.Helper()
	return run(t, exec.Command(filepath.Join(p.bin, "psql"), "-XAtq", "-c", statement, p.URL()))
}
