// Orders a replay or a drop, and shows how it goes.

import { post } from './api.js';
import { confirm } from './confirm.js';
import { h } from './dom.js';
import { number, plural, visible } from './format.js';
import { age, changed, poll, store } from './store.js';
import { button, notice } from './widgets.js';

export const working = sub => sub.job?.state === 'running';

// order asks for a confirmation and then starts the job.
export function order(action, request, { quote, remark = '', then } = {}) {
  const what = request.key ? `this message${request.body_base64 === undefined ? '' : ' with the new body'}` : plural(request.count, 'message');
  const [they, them] = request.key || request.count === 1 ? ['It goes', 'it'] : ['They go', 'them'];
  const drop = action === 'drop';
  const verb = drop ? 'Drop' : 'Replay';
  confirm({
    title: `${verb} ${what}?`,
    quote,
    text: remark + (drop
      ? `This deletes ${them} from the parking lot of ${request.subscription}, and cannot be undone.`
      : `${they} back to ${request.subscription} and no other subscription, with the attempts reset.`),
    fields: !drop && request.count > 1 && h('label.field', null, 'Most messages per second',
      h('input', { name: 'rate', type: 'number', min: '0.01', step: 'any', placeholder: 'no limit' })),
    label: request.key ? verb : `${verb} ${what}`,
    danger: drop,
    act: async ({ rate }) => {
      await post(action, { ...request, rate: Number(rate ?? 0) });
      await poll();
      then?.();
    },
  });
}

const dismissed = new Set();

export function jobNotice({ name, job }) {
  if (!job || dismissed.has(job.ended) || age(job.ended) > 10 * 60e3) return null;
  const [doing, did] = job.action === 'drop' ? ['Dropping', 'Dropped'] : ['Replaying', 'Replayed'];
  const part = `${number(job.done)} of ${plural(job.count, 'message')}`;
  if (job.state === 'running') {
    // If the request fails, so does the poll, which says so.
    const stop = () => post('stop', { subscription: name }).then(poll, poll);
    return notice('info', 'replay', `${doing}: ${part}`, h('progress', { max: job.count, value: job.done, 'aria-label': doing }), !store.flow.read_only && button('Stop', stop));
  }
  const [tone, text] = {
    done: job.done === job.count ? ['good', `${did} ${plural(job.done, 'message')}.`] : ['warn', `${did} ${part}. The others had already left the lot.`],
    stopped: ['warn', `Stopped. ${did} ${part}; the others are still parked.`],
    failed: ['bad', `${did} ${part}, then failed: ${visible(job.error ?? '')}. The others are still parked.`],
  }[job.state];
  const dismiss = () => {
    dismissed.add(job.ended);
    changed();
  };
  return notice(tone, tone === 'good' ? 'check' : 'alert', text, button('Dismiss', dismiss, { kind: 'quiet' }));
}
