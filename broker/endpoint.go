package broker

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
)

// endpoints parses the URLs and takes their credentials out. Its errors quote
// no part of a URL, since any part of a broken one may be a password.
func (t TransportConfig) endpoints() (urls []*url.URL, user *url.Userinfo, err error) {
	if len(t.URLs) == 0 {
		return nil, nil, errors.New("it is missing; give a URL such as amqp://localhost or embedded:./data")
	}
	for _, text := range t.URLs {
		if strings.HasPrefix(text, "$") {
			return nil, nil, errors.New("it is not a URL; a variable needs braces, as in ${NAME}")
		}
		u, err := url.Parse(strings.TrimSpace(text))
		if err != nil || u.Scheme == "" || u.Fragment != "" || misplacedCredentials(u) {
			return nil, nil, errors.New("it is not a URL like scheme://host:port; if a password holds @, #, /, ? or %, move it to the key password")
		}
		if u.User != nil && user != nil && u.User.String() != user.String() {
			return nil, nil, errors.New("the URLs have different credentials; give them once, as username and password")
		}
		if u.User != nil {
			user, u.User = u.User, nil
		}
		urls = append(urls, u)
	}
	return urls, user, nil
}

// misplacedCredentials finds URLs that parse, but with a password in the path:
// "amqp://me:12/34@host", "amqp:/me:secret@host", or "me:secret@host" with no scheme.
func misplacedCredentials(u *url.URL) bool {
	if u.Host != "" || u.Scheme != "embedded" { // whose folder may well hold an @
		return strings.Contains(u.Opaque+u.EscapedPath()+u.RawQuery, "@")
	}
	before, _, found := strings.Cut(u.Opaque, "@")
	return found && !strings.ContainsAny(before, `/\`)
}

func (c *TLSConfig) load() (*tls.Config, error) {
	config := &tls.Config{ServerName: c.ServerName, MinVersion: tls.VersionTLS12}
	if c.CAFile != "" {
		pem, err := os.ReadFile(c.CAFile)
		if err != nil {
			return nil, fmt.Errorf("reading ca_file: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("ca_file %s holds no PEM certificate", c.CAFile)
		}
	}
	if c.CertFile == "" {
		return config, nil
	}
	certFile, keyFile := c.CertFile, c.KeyFile
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		pair, err := tls.LoadX509KeyPair(certFile, keyFile)
		if err != nil {
			return nil, fmt.Errorf("reading cert_file and key_file: %w", err)
		}
		return &pair, nil
	}
	_, err := config.GetClientCertificate(nil)
	return config, err
}
