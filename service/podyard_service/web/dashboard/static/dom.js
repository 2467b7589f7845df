// Builds the page. Strings only ever become text nodes; the CSP forbids parsing any as HTML.

// Control characters, and the marks that reorder text.
const UNSAFE = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g;

export const $ = (id) => document.getElementById(id);

export function printable(text) {
  const spelt = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return String(text).replace(UNSAFE, spelt);
}

function nodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : document.createTextNode(printable(child))));
}

/** `el("td.dim", "text")`. Children may be nested in arrays; those that are empty are left out. */
export function el(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  element.append(...nodes(children));
  return element;
}

export function titled(element, title) {
  if (title) element.title = printable(title);
  return element;
}

export function styled(element, style) {
  Object.assign(element.style, style);
  return element;
}

export const route = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;

export const anchor = (href, ...children) => Object.assign(el("a.count", children), { href });

/** The address of the list of "pods", "jobs" or "nodes". Empty filters are left out. */
export function listRoute(kind, filters) {
  const query = String(new URLSearchParams(Object.entries(filters).filter(([, value]) => value)));
  return `#/${kind}${query && "?"}${query}`;
}

export const listLink = (kind, filters, ...children) => anchor(listRoute(kind, filters), children);

/**
 * Runs `redraw`. If that replaces the control that has the focus, its successor gets it: a control
 * with the same address, or else the same text, or else any. Of several, it is the one in its position.
 */
export function keepingFocus(redraw) {
  const focused = document.activeElement, area = focused?.closest("main > [id], main");
  const controls = () => [...(area?.querySelectorAll("a[href], button, [tabindex='0']") ?? [])];
  const before = controls();
  redraw();
  if (!before.includes(focused) || focused.isConnected) return;
  for (const key of [(each) => each.href ?? each.value, (each) => each.textContent, () => "any"]) {
    const isAlike = (each) => key(each) === key(focused);
    const successors = controls().filter(isAlike);
    const successor = successors[before.filter(isAlike).indexOf(focused)] ?? successors.at(-1);
    if (successor) return successor.focus({ preventScroll: true });
  }
}

/** To a pod's or a job's page, or without a namespace to a node's. */
export function link(kind, name, namespace) {
  const href = namespace ? route(kind, namespace, name) : route(kind, name);
  return Object.assign(el("a", namespace && el("span.dim", `${namespace}/`), name), { href });
}

/** Changes only what differs, so that a refresh keeps the focus, the selection and the scroll. */
export function fill(parent, ...children) {
  const wanted = nodes(children);
  wanted.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (old.isEqualNode(node)) return;
    else if (node.nodeType === Node.ELEMENT_NODE && old.cloneNode().isEqualNode(node.cloneNode())) {
      fill(old, [...node.childNodes]);
    } else old.replaceWith(node);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}
