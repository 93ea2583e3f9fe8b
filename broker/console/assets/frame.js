// What surrounds every view: the bar, the theme and signing in.

import { forgetToken, hasToken, setToken } from './api.js';
import { h } from './dom.js';
import { number, sum } from './format.js';
import { link } from './route.js';
import { poll } from './store.js';
import { button, empty, icon, pill } from './widgets.js';

const themeKey = 'switchyard-theme';
const root = document.documentElement;
root.dataset.theme = localStorage.getItem(themeKey) ?? '';

// Going back to the system's theme follows the system again.
function switchTheme() {
  const opposite = matchMedia('(prefers-color-scheme: dark)').matches ? 'light' : 'dark';
  root.dataset.theme = root.dataset.theme === opposite ? '' : opposite;
  localStorage.setItem(themeKey, root.dataset.theme);
}

function signOut() {
  forgetToken();
  location.reload();
}

export function bar(flow, route, error) {
  const parked = sum(flow?.subscriptions ?? [], sub => sub.depths.parked);
  const tab = (view, ...label) => h('a', { href: link({ view }), 'aria-current': route.view === view && 'page' }, label);
  return h('div.bar', null,
    h('div.brand', null, h('img', { src: 'assets/logo.svg', alt: '', width: 26, height: 26 }), h('strong', null, 'Switchyard'), flow?.title && h('span.service', null, flow.title)),
    flow && h('nav', { 'aria-label': 'Views' }, tab('flow', 'Flow'), tab('parking', 'Parking', parked > 0 && h('span.badge', null, number(parked)))),
    h('div.tools', null,
      flow?.read_only && pill('', 'read-only'),
      flow && h('span', { role: 'status' }, error ? pill('bad', 'offline') : flow.up ? pill('good', 'live') : pill('warn', 'degraded')),
      button(icon('theme'), switchTheme, { kind: 'quiet', id: 'theme', 'aria-label': 'Switch between light and dark' }),
      flow && hasToken() && button('Sign out', signOut, { kind: 'quiet' })));
}

export function signIn() {
  const onsubmit = event => {
    event.preventDefault();
    setToken(event.target.elements.token.value);
    poll();
  };
  return h('form.card.signin', { onsubmit, 'data-key': 'signin' }, empty('lock', 'info', 'This console needs its token',
    h('p', null, 'It is kept in this tab until you close it.'),
    h('label.field', null, 'Token', h('input', { id: 'token', type: 'password', required: true, autofocus: true, autocomplete: 'current-password' })),
    h('p.problem', { role: 'alert' }, hasToken() && 'That token was not accepted.'),
    h('button.button.primary', { type: 'submit' }, 'Sign in')));
}
