// The live picture: each channel, its subscriptions, their rungs and parking lots.

import { attention } from './attention.js';
import { chart, depthSeries, latest, period, perSecond, series } from './chart.js';
import { h } from './dom.js';
import { delay, number, plural, rate, span, sum } from './format.js';
import { lotLink, spoolLink } from './route.js';
import { age } from './store.js';
import { empty, icon, pill } from './widgets.js';

const tones = { up: 'good', down: 'bad', blocked: 'warn' };

export function flowView(flow) {
  return [
    h('h1.unseen', null, 'Flow'),
    totals(flow),
    attention(flow),
    h('section', { 'aria-labelledby': 'picture' }, h('h2', { id: 'picture' }, 'Flow'),
      h('div.card.yard', null, flow.channels.length ? picture(flow) : empty('search', '', 'No channels', h('p', null, 'Add one to the configuration, and it appears here.')))),
    h('section', { 'aria-labelledby': 'connections' }, h('h2', { id: 'connections' }, 'Connections'),
      h('ul.connections', null, flow.transports.map(connection))),
  ];
}

// total adds up what is known, and is unknown only if all of it is.
const total = values => (values.length && values.every(value => value < 0) ? -1 : sum(values, value => value));
const retrying = ({ rungs, suspects }) => total([suspects, ...(rungs ?? []).map(rung => rung.depth)]);

function totals({ subscriptions }) {
  const overall = field => series(sample => total(Object.values(sample.subscriptions).map(point => point[field])));
  const tile = (title, tone, value, note, points) => h('li.card.tile', { 'data-tone': tone },
    h('p.label', null, title), h('p', null, h('span.figure', null, value), h('span.note', null, note)), chart(points, title),
    h('p.title.period', { 'aria-hidden': 'true' }, h('span', null, `${span(period())} ago`), h('span', null, 'now')));
  const depth = (title, tone, field, of) => {
    const value = total(subscriptions.map(sub => of(sub.depths)));
    const unknown = subscriptions.filter(sub => (field === 'waiting' ? !sub.counted || sub.depths.waiting < 0 : sub.parking && of(sub.depths) < 0)).length;
    return tile(title, value > 0 ? tone : '', number(value), unknown > 0 && `${value < 0 ? '' : 'and '}${plural(unknown, 'queue')} not counted`, overall(field));
  };
  const handled = perSecond(overall('handled'));
  return h('ul.tiles', { 'aria-label': 'Totals' },
    subscriptions.some(sub => sub.state !== 'stopped')
      ? tile('Handled here', 'good', rate(latest(handled)), 'per second', handled)
      : tile('Handled here', '', '–', 'this process only watches', []),
    depth('Waiting', 'info', 'waiting', depths => depths.waiting),
    depth('Retrying', 'warn', 'retrying', retrying),
    depth('Parked', 'bad', 'parked', depths => depths.parked));
}

function picture(flow) {
  return [
    h('div.headings', { 'aria-hidden': 'true' }, ['Channel', 'Subscription', 'Retry ladder', 'Parking lot'].map(text => h('span.label', null, text))),
    flow.channels.map(channel => {
      const transport = flow.transports.find(t => t.name === channel.transport);
      const subscriptions = flow.subscriptions.filter(sub => sub.channel === channel.name);
      return h('div.branch', { 'data-key': channel.name }, channelNode(channel, transport),
        h('ul.tracks', null, subscriptions.length
          ? subscriptions.map(sub => h('li.track', { 'data-key': sub.name }, subscriptionNode(sub, transport), ladder(sub), lot(sub, transport)))
          : h('li.track', null, h('p.node.vacant', null, 'No subscription in this configuration'))));
    }),
  ];
}

const facts = (...texts) => h('p.note', null, texts.filter(Boolean).join(' · '));

function channelNode(channel, transport) {
  const published = perSecond(series(sample => sample.confirmed[channel.name]));
  return h('div.node.channel', { 'data-tone': channel.confirmed ? 'info' : '' },
    h('div.title', null, h('h3', null, channel.name), (channel.problem || transport.problem) && pill('bad', channel.problem ? 'stalled' : transport.state)),
    facts(`on ${transport.name}`, channel.from && `fed by ${channel.from.join(', ')}`),
    channel.confirmed > 0 && h('div.gauge', null, h('p', null, h('span.figure', null, rate(latest(published))), h('span.note', null, 'sent/s')), chart(published, 'Published per second')),
    facts(channel.failed && `${number(channel.failed)} failed`, channel.unroutable && `${number(channel.unroutable)} unroutable`,
      channel.spooled && `${number(channel.spooled)} spooled`, channel.in_flight >= channel.window && 'window full'));
}

function subscriptionNode(sub, transport) {
  const { waiting, error } = sub.depths;
  const handled = latest(perSecond(depthSeries(sub.name, 'handled')));
  const state = { up: 'consuming', stopped: 'not run here' }[sub.state] ?? sub.state;
  return h('div.node.subscription', { 'data-tone': waiting > 0 ? 'info' : '' },
    h('div.title', null, h('h3', null, sub.name), pill(tones[sub.state], state)),
    facts((sub.topics ?? ['#']).map(topic => (topic === '#' ? 'all topics' : topic)).join(', '), sub.bridges_to && `bridged to ${sub.bridges_to.join(', ')}`,
      sub.state === 'up' && handled >= 0 && `${rate(handled)}/s handled`, sub.in_flight && `${number(sub.in_flight)} in hand`),
    !sub.counted
      ? h('p.unknown', null, `${transport.driver} cannot tell how many wait${waiting > 0 ? `; ${number(waiting)} more on ${sub.failures}` : ''}`)
      : h('div.gauge', null, h('p', null, h('span.figure', null, number(waiting)),
        h('span.note', null, error ? 'not known now' : `waiting${sub.max_depth ? ` of ${number(sub.max_depth)}` : ''}`)), chart(depthSeries(sub.name, 'waiting'), 'Waiting')));
}

function ladder({ depths, retry_ns: delays = [], ordered, parking }) {
  const rung = (label, depth) => h('li.rung', { 'data-tone': depth > 0 ? 'warn' : '' }, h('span.figure', null, number(depth)), h('span.note', null, label));
  const depthAt = ns => depths.rungs?.find(r => r.delay_ns === ns)?.depth ?? -1;
  const remark = ordered && delays.length ? `retried in place: ${delays.map(delay).join(', ')}` : !delays.length && 'no retries';
  return h('ol.ladder', { 'aria-label': 'Retry ladder', 'data-unused': !parking },
    remark ? h('li.remark', null, remark) : [...new Set(delays)].map(ns => rung(delay(ns), depthAt(ns))),
    depths.suspects > 0 && rung('suspect', depths.suspects));
}

function lot(sub, transport) {
  if (!sub.parking) return h('p.node.vacant', null, `None: failures are dropped${sub.dropped ? ` (${number(sub.dropped)} so far)` : ''}`);
  const { parked, error } = sub.depths;
  return h('a.node.lot', { href: lotLink(sub.name), 'data-tone': parked > 0 ? 'bad' : '' },
    h('div.title', null, h('span.name', null, sub.parking), icon('chevron')),
    sub.failures !== transport.name && facts(`kept on ${sub.failures}`),
    h('div.gauge', null, h('p', null, h('span.figure', null, number(parked)), h('span.note', null, error ? 'not known now' : 'parked')), chart(depthSeries(sub.name, 'parked'), 'Parked')));
}

function connection(t) {
  return h('li.card', { 'data-key': t.name },
    h('div.title', null, h('h3', null, t.name), pill(tones[t.state], t.state)),
    h('p.address', null, t.address ?? t.driver),
    facts(`${t.state} for ${span(age(t.since))}`, plural(t.reconnects, 'reconnect'), t.blocked_ns && `blocked for ${span(t.blocked_ns / 1e6)} in all`),
    t.spool && h('a', { href: spoolLink(t.name) }, 'Spool'));
}
