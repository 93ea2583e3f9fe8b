// The view lives in the address's fragment, so each can be linked to, under any prefix.

export function current() {
  const [view, ...query] = location.hash.replace(/^#\/?/, '').split('?');
  return { ...Object.fromEntries(new URLSearchParams(query.join('?'))), view: view || 'flow' };
}

export function link({ view, ...parameters }) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)).toString();
  return `#/${view}${query && '?'}${query}`;
}

export const lotLink = subscription => link({ view: 'parking', subscription });
export const spoolLink = transport => link({ view: 'spool', transport });
export const here = changes => link({ ...current(), ...changes });
export const go = changes => { location.hash = here(changes); };
