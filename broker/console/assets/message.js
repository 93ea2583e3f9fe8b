// One parked message, in a drawer over its lot.

import { get } from './api.js';
import { Body, jsonProblem } from './body.js';
import { confirm } from './confirm.js';
import { h, patch } from './dom.js';
import { size, stamp, visible } from './format.js';
import { order, working } from './jobs.js';
import { progress } from './parking.js';
import { go } from './route.js';
import { Resource, changed } from './store.js';
import { button, failure, icon, notice } from './widgets.js';

const drawer = document.querySelector('#drawer');
const message = new Resource('message');
const editor = () => drawer.querySelector('textarea');
let body = null;
let editing = false;
let problem = '';
let drawn = [];

const edited = () => editing && editor().value !== body.draft;
const close = () => go({ message: '' });

function update(nowEditing, nowProblem = '') {
  [editing, problem] = [nowEditing, nowProblem];
  changed();
  (editor() ?? drawer.querySelector('#edit'))?.focus();
}

function unlessEdited(act) {
  if (edited()) confirm({ title: 'Discard your changes?', text: 'The parked message stays as it is.', label: 'Discard', danger: true, act });
  else act();
}

drawer.addEventListener('cancel', event => {
  event.preventDefault();
  unlessEdited(close);
});
drawer.addEventListener('close', () => drawer.open || drawn.length && close());

export function showMessage(flow, route) {
  const sub = route.view === 'parking' && route.message && flow?.subscriptions.find(s => s.name === route.subscription);
  if (!sub) {
    message.forget();
    drawn = [];
    return drawer.close();
  }
  const which = { subscription: sub.name, key: route.message };
  const { data, error, read } = message.use(which);
  if (data !== drawn[0]) [body, editing, problem] = [data && new Body(data), false, ''];
  // A large body is not drawn again at each poll.
  const state = [data, error, read, editing, problem, working(sub)];
  if (state.every((part, i) => part === drawn[i])) return;
  drawn = state;
  patch(drawer,
    h('header', null, h('div', null, h('p.label', null, 'Parked message'), h('h2.mono', { id: 'drawer-title' }, data ? visible(data.id) : sub.name)),
      button(icon('close'), () => unlessEdited(close), { kind: 'quiet', 'aria-label': 'Close' })),
    h('div.content', null, data ? details(data, which) : error ? failure('The message cannot be shown', message) : progress(sub, message)),
    data && !flow.read_only && footer(data, which, working(sub)));
  if (!drawer.open) drawer.showModal();
}

const pairs = entries => h('dl', null, entries.map(([name, value]) => [h('dt', null, visible(name)), h('dd.mono', null, visible(value))]));

function details(m, which) {
  const headers = Object.entries(m.headers);
  const fields = [
    ['Attempts', `${m.attempts} ${m.attempts === 1 ? 'retry' : 'retries'} before it was parked`], ['Parked', m.parked_at && stamp(m.parked_at)],
    ['Published', m.time && stamp(m.time)], ['Deadline', m.deadline && stamp(m.deadline)], ['Type', m.type], ['Topic', m.topic],
    ['Correlation id', m.correlation_id], ['Causation id', m.causation_id], ['Trace id', m.trace_id || 'none'], ['Content type', m.content_type],
  ];
  return [
    h('pre.quote', { 'data-tone': 'bad' }, visible(m.error) || 'No error was recorded'),
    Date.parse(m.deadline) < Date.now() && notice('warn', 'clock', 'Its deadline has passed, and a replay runs it all the same, unless it is a request.'),
    h('section', null, h('div.title', null, h('h3', null, 'Body ', h('span.note', null, `${body.kind}, ${size(m.size)}`)), button('Download', () => download(which), { kind: 'quiet' })),
      editing
        ? h('textarea.code', { rows: 12, spellcheck: 'false', autocapitalize: 'off', 'aria-label': body.editsAsHex ? 'Body in hexadecimal' : 'Body' }, body.draft)
        : h('pre.code', { tabindex: 0, role: 'group', 'aria-label': 'Body', 'data-kind': body.kind }, m.size ? body.view() : h('span.note', null, 'empty')),
      editing && body.editsAsHex && h('p.note', null, 'Edit the bytes in hexadecimal.'),
      !editing && body.cut && h('p.note', null, `Only the start is shown.${body.whole ? '' : ' To correct it, download it and use switchyard parking replay.'}`),
      h('p.problem', { role: 'alert' }, problem)),
    h('section', null, h('h3', null, 'Envelope'), pairs(fields.filter(([, value]) => value))),
    h('section', null, h('h3', null, 'Headers'), headers.length ? pairs(headers) : h('p.note', null, 'None.')),
  ];
}

async function download(which) {
  try {
    const href = URL.createObjectURL(await (await get('body', which)).blob());
    h('a', { href, download: `${which.key}.${{ JSON: 'json', text: 'txt', binary: 'bin' }[body.kind]}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60e3);
  } catch (error) {
    update(editing, error.message);
  }
}

function replayEdited(m, which) {
  const draft = editor().value;
  if (!edited()) return order('replay', which, { quote: m.id, remark: 'The body is unchanged. ', then: close });
  try {
    const invalid = body.json && !body.editsAsHex && jsonProblem(draft);
    order('replay', { ...which, body_base64: body.encode(draft) }, { quote: m.id, remark: invalid ? `The new body is not valid JSON: ${invalid}. ` : '', then: close });
  } catch (error) {
    update(true, error.message);
  }
}

function footer(m, which, off) {
  const act = (action, label, kind) => button(label, () => order(action, which, { quote: m.id, then: close }), { kind, off, 'data-action': action });
  return h('footer.actions', null, editing
    ? [button('Cancel', () => unlessEdited(() => update(false))), button('Replay with this body', () => replayEdited(m, which), { kind: 'primary', off, 'data-action': 'replay' })]
    : [act('drop', 'Drop', 'risky'), body.whole && button('Edit body', () => update(true), { id: 'edit' }), act('replay', 'Replay', 'primary')]);
}
