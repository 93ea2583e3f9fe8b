// Series from the samples, and the small charts that draw them. A series is
// [time, value] pairs, in which a negative value is unknown.

import { h } from './dom.js';
import { rate, span } from './format.js';
import { store } from './store.js';

export const series = of => store.history.map(sample => [sample.at_ms, of(sample) ?? -1]);
export const depthSeries = (name, field) => series(sample => sample.subscriptions[name]?.[field]);

// perSecond turns a counter into its rate. One that fell has restarted.
export const perSecond = counter => counter.slice(1).map(([time, value], i) => {
  const [before, was] = counter[i];
  return [time, was < 0 || value < was ? -1 : (value - was) * 1000 / (time - before)];
});

export const latest = points => points.at(-1)?.[1] ?? -1;

// period is the time that every chart spans. It grows with the history.
export const period = () => Math.max(store.history.at(-1)?.at_ms - store.history[0]?.at_ms || 0, 30e3);

const width = 200;
const height = 40;
const longestStep = 15e3;

export function chart(points, what) {
  const end = store.history.at(-1)?.at_ms;
  const peak = Math.max(0, ...points.map(([, value]) => value));
  // The line breaks where nothing is known, rather than falling to zero.
  const runs = [[]];
  points.forEach(([time, value], i) => {
    if (value < 0 || time - points[i - 1]?.[0] > longestStep) runs.push([]);
    if (value >= 0) runs.at(-1).push([width - (end - time) / period() * width, height - 1 - value / (peak || 1) * (height - 4)].map(n => n.toFixed(1)));
  });
  const drawn = runs.filter(run => run.length);
  const label = `${what} over the last ${span(period())}: ${drawn.length ? `at most ${rate(peak)}` : 'not known'}`;
  return h('svg.chart', { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: 'none', role: 'img', 'data-flat': !peak },
    h('title', null, label),
    h('path.axis', { d: `M0,${height - 1}H${width}` }),
    h('path.area', { d: drawn.map(run => `M${run[0][0]},${height}L${run.join('L')}V${height}Z`).join('') }),
    h('path.line', { d: drawn.map(run => `M${run[0]}L${run.join('L')}`).join('') }));
}
