// Calls the console's routes. The token is kept for this tab and sent as a
// header, never as a cookie, which other ports of the host would get too.

const tokenKey = `switchyard-token:${location.pathname}`;

export const hasToken = () => sessionStorage.getItem(tokenKey) !== null;
export const setToken = token => sessionStorage.setItem(tokenKey, token.trim().replace(/[^ -~]/g, '?'));
export const forgetToken = () => sessionStorage.removeItem(tokenKey);

async function call(path, options) {
  const headers = hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem(tokenKey)}` } : {};
  const response = await fetch(`api/${path}`, { ...options, headers }).catch(() => {
    throw new Error('The console’s server does not answer.');
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(error ?? `The server answered with status ${response.status}.`), { status: response.status });
}

// get asks again for as long as the server says that it is reading a parking lot.
export async function get(route, parameters, { signal, onProgress } = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  for (;;) {
    const response = await call(`${route}?${query}`, { signal });
    if (response.status !== 202) return response;
    const { read } = await response.json();
    onProgress?.(read);
  }
}

export async function post(route, request) {
  const response = await call(route, { method: 'POST', body: JSON.stringify(request) });
  return response.status === 204 ? null : response.json();
}
