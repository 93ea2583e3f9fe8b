// Every parking lot, the fullest first.

import { chart, depthSeries } from './chart.js';
import { h } from './dom.js';
import { number } from './format.js';
import { lotLink } from './route.js';
import { empty, icon } from './widgets.js';

export function lotsView({ subscriptions }) {
  const lots = subscriptions.filter(sub => sub.parking).sort((a, b) => b.depths.parked - a.depths.parked);
  return [
    h('div.heading', null, h('div', null, h('h1', null, 'Parking lots'), h('p.note', null, 'Where messages rest after their last attempt.'))),
    lots.length
      ? h('ul.card.lots', null, lots.map(({ name, parking, failures, depths }) => h('li', { 'data-key': name },
        h('a', { href: lotLink(name), 'data-tone': depths.parked > 0 ? 'bad' : '' },
          h('div', null, h('h2', null, name), h('p.note', null, depths.error ? `Not counted: ${depths.error}` : `${parking} on ${failures}`)),
          chart(depthSeries(name, 'parked'), 'Parked'), h('span.figure', null, number(depths.parked)), icon('chevron')))))
      : h('div.card', null, empty('parked', '', 'No parking lots', h('p', null, 'No subscription of this configuration keeps its failures.'))),
  ];
}
