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
 * Runs `redraw`. If that replaces the link that has the focus, the link's successor gets it.
 * Among links with one address, such as a gang's blocks in the plan, that is the one in its position.
 */
export function keepingFocus(redraw) {
  const focused = document.activeElement, href = focused?.getAttribute("href");
  const area = focused?.closest("main > [id], main");
  if (!href || !area) return redraw();
  const alike = () => [...area.querySelectorAll("a")].filter((each) => each.getAttribute("href") === href);
  const index = alike().indexOf(focused);
  redraw();
  if (focused.isConnected) return;
  const successors = alike();
  (successors[index] ?? successors.at(-1) ?? area.querySelector("a"))?.focus({ preventScroll: true });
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
