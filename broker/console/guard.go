package console

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/switchyard/switchyard/broker/internal/web"
)

// Trusted Types make the browser refuse to read any string as markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

func protect(h http.Header) {
	h.Set("Content-Security-Policy", contentPolicy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "same-origin")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("Cache-Control", "no-store")
}

// admit decides whether r may have anything at all, even the empty page.
func (c *Console) admit(r *http.Request) error {
	open := c.options.Token == ""
	if open && !isLocal(r) {
		return &refusal{http.StatusForbidden, "This console has no token, so it answers only on its own machine, over loopback and with no proxy. Give it a token to reach it from here."}
	}
	// Someone else's name can be pointed at this machine; an address cannot.
	host := hostName(r.Host)
	ip, err := netip.ParseAddr(host)
	if host == "localhost" || err == nil && (!open || ip.IsLoopback()) || slices.Contains(c.options.Hosts, host) {
		return nil
	}
	return &refusal{http.StatusForbidden, fmt.Sprintf("This console does not answer to the name %q. Use localhost, or give it a token and list the name among its hosts.", clip(host, maxField))}
}

// authorize decides whether r may use the API.
func (c *Console) authorize(r *http.Request) error {
	// CrossOriginProtection lets every GET by, but one here can set a broker to work.
	site := r.Header.Get("Sec-Fetch-Site")
	if site == "cross-site" || site == "same-site" || c.crossSite.Check(r) != nil {
		return &refusal{http.StatusForbidden, "The console takes no requests from other sites."}
	}
	if c.options.Token != "" && !web.Bears(r, c.options.Token) {
		return &refusal{http.StatusUnauthorized, "The token is missing or wrong."}
	}
	return nil
}

// isLocal reports whether r began on this machine. A proxy here connects over
// loopback for anyone, and middleware may have rewritten RemoteAddr for it.
func isLocal(r *http.Request) bool {
	for _, name := range [...]string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-Ip", "Via"} {
		if r.Header.Get(name) != "" {
			return false
		}
	}
	local, known := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
	return isLoopback(r.RemoteAddr) && (!known || isLoopback(local.String()))
}

func isLoopback(address string) bool {
	parsed, err := netip.ParseAddrPort(address)
	return err == nil && parsed.Addr().IsLoopback()
}

func hostName(hostPort string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: hostPort}).Hostname()), ".")
}
