// What a transport keeps on disk because its broker could not take it.

import { post } from './api.js';
import { confirm } from './confirm.js';
import { h } from './dom.js';
import { number, plural, size, visible } from './format.js';
import { Resource, poll } from './store.js';
import { ago, button, empty, failure, icon, loading, table } from './widgets.js';

const spool = new Resource('spool');

export const leaveSpool = () => spool.forget();

export function spoolView(flow, { transport }) {
  const { data, error } = spool.use({ transport });
  return [
    h('div.heading', null, h('div', null, h('h1', null, `Spool of ${visible(transport ?? '')}`), h('p.note', null, 'Published by this process, and not yet taken by the broker.')),
      button([icon('replay'), 'Read again'], () => spool.retry(), { off: spool.loading, id: 'refresh' })),
    error && h('div.card', null, failure('The spool could not be read', spool)),
    !data && !error && h('div.card', null, loading('Reading the spool')),
    data && !data.refused.count && !data.waiting.count && h('div.card', null, empty('check', 'good', 'The spool is empty', h('p', null, 'The broker has taken everything.'))),
    data && part(data.refused, 'refused', 'The broker turned these down. They stay until you replay or drop them.', !flow.read_only && actions(transport, data.refused.count)),
    data && part(data.waiting, 'waiting', 'These are sent by themselves, in order, once the broker takes them.'),
  ];
}

function part({ count, messages }, state, text, controls) {
  return count > 0 && h('section.card.group', null,
    h('div.summary', null, h('div.cause', null, h('h2', null, `${number(count)} ${state}`),
      h('p.note', null, text, count > messages.length && ` The first ${messages.length} are shown.`)), controls),
    h('div.members', null, table(['Message', 'Topic', 'Channel', 'Size', 'Published'], messages.map(m => [null,
      [h('span.mono', null, visible(m.id)), m.refusal && h('span.note.reason', null, visible(m.refusal))],
      h('span.mono', null, visible(m.topic) || '–'), m.channel, size(m.size), ago(m.time)]))));
}

function actions(transport, count) {
  const act = (action, verb, text) => button(verb, () => confirm({
    title: `${verb} ${plural(count, 'refused message')}?`,
    text,
    label: verb,
    danger: action === 'drop',
    act: async () => {
      await post(`spool-${action}`, { transport, count });
      spool.retry();
      poll();
    },
  }), { kind: action === 'drop' ? 'risky' : '', 'data-action': action });
  return h('div.actions', null, act('replay', 'Replay', 'They go behind those that wait, to be sent again.'), act('drop', 'Drop', 'This deletes them, and cannot be undone.'));
}
