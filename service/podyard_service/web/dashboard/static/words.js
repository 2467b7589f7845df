// Numbers, amounts and times for people.

const NAMES = new Map([["cpu", "CPU"], ["memory", "Memory"], ["nvidia.com/gpu", "GPU"], ["pods", "Pods"]]);
const BINARY = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL = { m: 1e-3, k: 1e3, M: 1e6, G: 1e9, T: 1e12, P: 1e15, E: 1e18, u: 1e-6, n: 1e-9 };

export const count = (n) => Number(n).toLocaleString("en", { maximumFractionDigits: n < 10 ? 3 : n < 100 ? 1 : 0 });
export const percent = (share) => `${Math.round(100 * share)}%`;
export const resourceName = (name) => NAMES.get(name) ?? name;
export const seconds = (stamp) => Date.parse(stamp) / 1000;
export const clock = (time) => new Date(1000 * time).toLocaleTimeString("en-GB");
export const moment = (stamp) => stamp && new Date(stamp).toLocaleString("sv");

/** From the engine's units: millicores, bytes or pieces. */
export function amount(resource, value) {
  if (resource === "cpu") return count(value / 1000);
  if (resource === "pods" || resource.includes("/")) return count(value);
  const power = Math.max(0, Math.floor(Math.log2(value || 1) / 10));
  return `${count(Number((value / 1024 ** power).toPrecision(3)))} ${BINARY[power]}B`;
}

export function amounts(values, slots = false) {
  return Object.entries(values)
    .filter(([name, value]) => value && (slots || name !== "pods"))
    .sort(([a], [b]) => a.localeCompare(b))
    .map(([name, value]) => amount(name, value) + (name === "memory" ? "" : ` ${name === "pods" ? name : resourceName(name)}`))
    .join(", ");
}

/** A quantity such as "500m" or "2Gi", in the engine's units. */
export function quantity(resource, text) {
  const suffix = text.match(/[a-zA-Z]*$/)[0];
  const unit = DECIMAL[suffix] ?? 1024 ** BINARY.indexOf(suffix);
  return parseFloat(text) * unit * (resource === "cpu" ? 1000 : 1);
}

export function span(duration) {
  const whole = Math.max(0, Math.round(duration));
  if (whole < 120) return `${whole}s`;
  if (whole < 7200) return `${Math.floor(whole / 60)}m`;
  return whole < 172800 ? `${Math.floor(whole / 3600)}h` : `${Math.floor(whole / 86400)}d`;
}
