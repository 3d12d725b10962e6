// Builds the page's elements. A string only ever becomes a text node or an attribute's value, never markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter((child) => child !== false && child != null));
  return element;
}

export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// `columns` maps each heading to its cells' class. A row is its attributes, and then its cells.
export function table(columns, rows) {
  const classes = Object.values(columns);
  const headings = Object.keys(columns).map((heading, at) => html("th", { class: classes[at] }, heading));
  const body = rows.map(([attributes, ...cells]) =>
    html("tr", attributes, cells.map((cell, at) => html("td", { class: classes[at] }, cell))),
  );
  return html("table", {}, html("thead", {}, html("tr", {}, headings)), html("tbody", {}, body));
}

export function meter(share, label) {
  const bar = html("span", {});
  bar.style.width = `${100 * Math.min(1, share || 0)}%`;
  return html("span", { class: "meter" }, html("span", { class: "track" }, bar), label);
}

// Makes `parent`'s children like `children`, and keeps the nodes that stay, with their selection, focus and scroll.
export function update(parent, children) {
  const present = [...parent.childNodes];
  children.forEach((child, at) => {
    const old = present[at];
    if (!old) parent.append(child);
    else if (old.isEqualNode(child)) return;
    else if (old instanceof Element && old.cloneNode().isEqualNode(child.cloneNode())) update(old, [...child.childNodes]);
    else old.replaceWith(child);
  });
  present.slice(children.length).forEach((old) => old.remove());
}
