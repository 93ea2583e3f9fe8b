// What an operator should look at first, worst first.

import { depthSeries } from './chart.js';
import { h } from './dom.js';
import { number, plural, span, visible } from './format.js';
import { lotLink, spoolLink } from './route.js';
import { age, store } from './store.js';
import { icon } from './widgets.js';

// stuckFor is how long a backlog has not shrunk. One that holds steady while
// this process handles messages is only busy.
function stuckFor(name) {
  const waiting = depthSeries(name, 'waiting');
  const handled = depthSeries(name, 'handled');
  const last = waiting.length - 1;
  let first = last;
  while (first > 0 && waiting[first - 1][1] > 0 && waiting[first - 1][1] <= waiting[first][1]) first--;
  if (first === last || waiting[first][1] === waiting[last][1] && handled[first][1] < handled[last][1]) return 0;
  return waiting[last][0] - waiting[first][0];
}

function* findings({ transports, channels, subscriptions }) {
  const down = new Set(transports.filter(t => t.state === 'down').map(t => t.name));
  const cutOff = sub => down.has(sub.failures) || down.has(channels.find(c => c.name === sub.channel).transport);
  for (const t of transports.filter(t => t.problem)) {
    yield { tone: 'bad', name: t.name, text: `has been ${t.state} for ${span(age(t.since))}`, why: t.problem };
  }
  for (const c of channels) {
    const toSpool = { name: c.name, href: spoolLink(c.transport), action: 'Open spool' };
    if (c.problem && !down.has(c.transport)) yield { tone: 'bad', name: c.name, text: 'cannot publish', why: c.problem };
    if (c.spool_refused) yield { ...toSpool, tone: 'bad', text: `has ${plural(c.spool_refused, 'refused message')} in the spool` };
    if (c.spooled) yield { ...toSpool, tone: 'warn', text: `has ${plural(c.spooled, 'message')} waiting in the spool` };
  }
  for (const sub of subscriptions) {
    const { name, depths } = sub;
    const stuck = stuckFor(name);
    // An outage is named once, above. A lot that is kept elsewhere still counts.
    if (sub.problem && !cutOff(sub)) yield { tone: 'bad', name, text: 'is in trouble', why: sub.problem };
    if (depths.error && !cutOff(sub)) yield { tone: 'warn', name, text: 'could not be counted', why: depths.error };
    if (sub.max_depth && depths.waiting >= sub.max_depth) yield { tone: 'bad', name, text: `is full, at its max_depth of ${number(sub.max_depth)}` };
    else if (depths.waiting > 0 && stuck >= 20e3) yield { tone: 'warn', symbol: 'clock', name, text: `has ${number(depths.waiting)} waiting, and has not caught up for ${span(stuck)}` };
    if (depths.suspects > 0) yield { tone: 'warn', name, text: `has ${plural(depths.suspects, 'message')} suspected of crashing its process` };
    if (depths.parked > 0) yield { tone: 'bad', symbol: 'parked', name, text: `has ${plural(depths.parked, 'parked message')}`, href: lotLink(name), action: 'See why' };
  }
}

export function attention(flow) {
  const found = [...findings(flow)].sort((a, b) => (a.tone === 'warn') - (b.tone === 'warn'));
  const uncounted = flow.subscriptions.some(sub => !sub.counted || sub.depths.waiting < 0);
  const counting = flow.subscriptions.some(sub => sub.parking && sub.depths.parked < 0);
  const calm = counting ? { symbol: 'clock', text: 'Waiting for the brokers’ first answers.' } : { tone: 'good', symbol: 'check', text: `Every connection is up and nothing is parked.${uncounted ? ' Not every backlog can be counted.' : ''}` };
  return h('section', { 'aria-labelledby': 'attention' },
    h('h2', { id: 'attention' }, found.length ? 'Needs attention' : store.error ? 'Last known state' : counting ? 'Counting' : 'All clear'),
    h('ul.card.findings', null, (found.length ? found : [calm]).map(({ tone, symbol = 'alert', name, text, why, href, action }) =>
      h('li', { 'data-tone': tone, 'data-key': href && `${name} ${tone} ${href}` }, icon(symbol),
        h('p', null, name && h('strong', null, `${name} `), text, why && h('code', null, visible(why))),
        href && h('a.button', { href, 'aria-label': `${action}: ${name}` }, action, icon('chevron'))))));
}
