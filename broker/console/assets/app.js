async function show() {
  const flow = await (await fetch('api/flow')).json();
  document.querySelector('ul').replaceChildren(...flow.subscriptions.map(({ name, depths }) =>
    Object.assign(document.createElement('li'), { textContent: `${name}: ${depths.waiting} waiting, ${depths.parked} parked` })));
}
show();
setInterval(show, 2000);
