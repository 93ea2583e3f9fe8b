// Builds elements and updates the page in place. A string only ever becomes a text node.

const svgTags = new Set(['svg', 'path', 'title']);
const events = ['onclick', 'onsubmit', 'oninput'];

// h('a.button', {href}, 'text') makes an element. An absent child leaves a
// comment, so that its siblings keep their places, and the focus, when it appears.
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split('.');
  const element = svgTags.has(tag) ? document.createElementNS('http://www.w3.org/2000/svg', tag) : document.createElement(tag);
  if (classes.length) element.setAttribute('class', classes.join(' '));
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (events.includes(name)) element[name] = value;
    else if (value != null && value !== false) element.setAttribute(name, value === true ? '' : value);
  }
  for (const child of children.flat(Infinity)) element.append(child || child === 0 ? child : new Comment());
  return element;
}

// patch gives parent these children, keeping the nodes that it has, and with
// them the focus, the selection and what was typed. data-key names a node.
export function patch(parent, ...children) {
  patchChildren(parent, h('div', null, children));
}

const keyOf = node => node?.dataset?.key;

function patchChildren(parent, model) {
  const fresh = [...model.childNodes];
  const wanted = new Set(fresh.map(keyOf));
  const keyed = new Map();
  for (const node of [...parent.childNodes].filter(keyOf)) {
    if (wanted.has(keyOf(node))) keyed.set(keyOf(node), node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const node of fresh) {
    const old = keyOf(node) ? keyed.get(keyOf(node)) : keyOf(next) ? null : next;
    keyed.delete(keyOf(node));
    if (old && old === next) next = next.nextSibling;
    else parent.insertBefore(old ?? node, next);
    if (old) patchNode(old, node);
  }
  while (parent.childNodes.length > fresh.length) parent.lastChild.remove();
}

function patchNode(old, node) {
  if (old.nodeName !== node.nodeName) return old.replaceWith(node);
  if (!(old instanceof Element)) {
    if (old.data !== node.data) old.data = node.data;
    return;
  }
  for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of node.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  for (const name of events) old[name] = node[name];
  patchChildren(old, node);
}
