// One parking lot, grouped by error.

import { post } from './api.js';
import { h } from './dom.js';
import { number, plural, size, sum, visible } from './format.js';
import { jobNotice, order, working } from './jobs.js';
import { go, here, link } from './route.js';
import { Resource, age, changed, store } from './store.js';
import { ago, button, empty, failure, icon, loading, table } from './widgets.js';

const pageSize = 50;
const overview = new Resource('parking');
const rows = new Resource('messages');
let refreshes = 0;
let arrived = null;
let judged = false;

export function leaveLot() {
  overview.forget();
  rows.forget();
  [arrived, judged] = [null, false];
}

async function refresh(subscription) {
  // If the request fails, so does the reading, which says so.
  await post('refresh', { subscription }).catch(() => {});
  refreshes++;
  changed();
}

const outdated = (sub, data) => sub.depths.parked >= 0 && sub.depths.parked !== data.read && !working(sub);

export function parkingView(flow, route) {
  const sub = flow.subscriptions.find(s => s.name === route.subscription && s.parking);
  if (!sub) {
    return h('div.card', null, empty('search', '', 'No such parking lot', h('p', null, `No subscription called “${visible(route.subscription)}” keeps its failures.`),
      h('a.button', { href: link({ view: 'parking' }) }, 'All parking lots')));
  }
  // Reading a lot is costly: it happens on arrival, after a job and when asked, never on a timer.
  const { data } = overview.use({ subscription: sub.name, search: route.search }, `${refreshes} ${sub.job?.ended}`);
  arrived ??= Date.parse(flow.now);
  if (!judged && !overview.loading) {
    // A reading left by an earlier visit will do if it is recent and still adds up.
    judged = true;
    if (data && arrived - Date.parse(data.at) > (outdated(sub, data) ? 0 : 60e3)) refresh(sub.name);
  }
  const groups = data?.groups ?? [];
  const all = { all: true, count: sum(groups, g => g.count), newest: newestOf(groups) };
  const moved = data && !overview.loading && outdated(sub, data) && age(data.at) > 2500;
  return [
    h('div.heading', null,
      h('div', null, h('a.crumb', { href: link({ view: 'parking' }) }, 'Parking lots'), h('h1', null, sub.name),
        h('p.note', null, data ? [summary(data, all.count, route.search), ' · read ', ago(data.at), moved && h('strong.moved', null, ` · ${number(sub.depths.parked)} now`)] : `${sub.parking} on ${sub.failures}`)),
      groups.length > 0 && actions(sub, route, all, route.search ? ' matches' : ' all')),
    h('div.toolbar', null, searchBox(route), button([icon('replay'), 'Read again'], () => refresh(sub.name), { kind: moved ? 'primary' : '', off: overview.loading, id: 'refresh' })),
    h('div.notices', { role: 'status' }, jobNotice(sub)),
    overview.loading && (!data || overview.read > 0) && h('div.card', null, progress(sub, overview)),
    overview.error && h('div.card', null, failure('The parking lot could not be read', overview)),
    data && (groups.length ? h('ul.groups', null, groups.map(group => groupView(sub, route, group, all.count, groups.length === 1))) : nothing(data, route)),
  ];
}

const newestOf = groups => groups.map(g => g.newest).filter(Boolean).sort((a, b) => Date.parse(a) - Date.parse(b) || fraction(a) - fraction(b)).at(-1);

// Date keeps only milliseconds, and many messages can be parked within one.
const fraction = time => Number(/\.\d+/.exec(time)?.[0] ?? 0);

function summary({ read, groups }, found, search) {
  const errors = groups.some(g => g.id === 'other') ? `more than ${plural(groups.length - 1, 'kind')}` : plural(groups.length, 'kind');
  return search ? `${number(found)} of ${plural(read, 'message')} found` : `${plural(read, 'message')}${read ? `, ${errors} of error` : ''}`;
}

export function progress(sub, { read }) {
  if (read > 0) return loading(`Reading the parking lot: ${number(read)}${sub.depths.parked >= read ? ` of ${number(sub.depths.parked)}` : ''}`);
  if (working(sub)) return loading(`Waiting for the ${sub.job.action} to end`);
  return loading(sub.depths.error ? `Waiting for the broker: ${sub.depths.error}` : 'Reading the parking lot');
}

function nothing({ read }, { search }) {
  return h('div.card', null, read > 0
    ? empty('search', '', 'No message matches', h('p', null, `Nothing that is parked here mentions “${visible(search)}”.`), h('a.button', { href: here({ search: '' }) }, 'Clear the search'))
    : empty('check', 'good', 'Nothing is parked', h('p', null, 'A message comes here when its last retry has failed.')));
}

function searchBox({ search }) {
  const onsubmit = event => {
    event.preventDefault();
    go({ search: event.target.elements.search.value.trim(), group: '', page: '' });
  };
  return h('form.search', { role: 'search', onsubmit }, icon('search'),
    h('input', { id: 'search', type: 'search', value: search ?? '', 'aria-label': 'Search this parking lot', 'aria-keyshortcuts': '/', placeholder: 'Search ids, topics, errors, traces and bodies', autocomplete: 'off' }));
}

function actions(sub, { search }, which, suffix, quote) {
  if (store.flow.read_only) return null;
  const remark = search ? `Only those that mention “${visible(search)}”. ` : '';
  const act = (action, label, kind) => button(label + suffix, () => order(action, { subscription: sub.name, search, ...which }, { quote, remark }),
    { kind, off: working(sub) || overview.loading, 'data-action': action });
  return h('div.actions', null, act('replay', 'Replay', ''), act('drop', 'Drop', 'risky'));
}

// errorText marks the places where a group's errors differ.
const errorText = ({ error, varies }) => (varies
  ? visible(error).split(/(…)/).map(part => (part === '…' ? h('mark', { title: 'differs between messages' }, part) : part))
  : visible(error) || 'No error was recorded');

function groupView(sub, route, group, total, alone) {
  const open = route.group === group.id || alone && !route.group;
  const toggle = () => go({ group: open ? 'none' : group.id, page: '' });
  return h('li.card.group', { 'data-key': group.id },
    h('div.summary', null,
      h('button.toggle', { type: 'button', 'aria-expanded': String(open), onclick: toggle }, icon('chevron'),
        h('span.share', null, h('span.figure', null, number(group.count)), h('progress', { max: total, value: group.count, 'aria-hidden': 'true' })),
        h('span.cause', null, h('code', null, errorText(group)),
          h('span.note', null, group.id === 'other' ? 'Too many kinds to group. Search to narrow them down.'
            : group.newest ? ['first ', ago(group.oldest), ' · last ', ago(group.newest)] : 'parked by the broker'))),
      group.id !== 'other' && actions(sub, route, { group: group.id, count: group.count, newest: group.newest }, '', group.error)),
    open && h('div.members', null, members(sub, route, group)));
}

function members(sub, route, group) {
  const pages = Math.ceil(group.count / pageSize);
  const page = Math.min(Math.max(parseInt(route.page, 10) || 1, 1), pages);
  const { data, error } = rows.use({ subscription: sub.name, search: route.search, group: group.id, page }, overview.data.at);
  const turn = (label, to, off) => button(label, () => go({ group: group.id, page: to }), { kind: 'quiet', off, 'data-page': label.toLowerCase() });
  return [
    pages > 1 && h('nav.pager', { 'aria-label': 'Pages' }, h('span.note', null, `Page ${number(page)} of ${number(pages)}, oldest first`),
      turn('First', 1, page === 1), turn('Previous', page - 1, page === 1), turn('Next', page + 1, page === pages), turn('Last', pages, page === pages)),
    error ? failure('The messages could not be read', rows) : !data ? progress(sub, rows) : table(['Message', 'Topic', 'Attempts', 'Size', 'Parked'], data.messages.map(m => [m.key,
      [h('a.mono', { href: here({ message: m.key }) }, visible(m.id)), group.varies && h('span.note.reason', null, visible(m.error))],
      h('span.mono', null, visible(m.topic) || '–'), m.attempts, size(m.size), ago(m.parked_at)])),
  ];
}
