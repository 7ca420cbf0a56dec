// Numbers as text. Protobuf's JSON has strings for large integers and for NaN.

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = (value) => whole.format(value);
export const compact = (value) => short.format(value);
export const percent = (share) => `${Math.round(100 * share)}%`;
export const clock = (timestamp) => new Date(timestamp).toLocaleTimeString();
export const date = (timestamp) => new Date(timestamp).toLocaleString();

export function real(value) {
  const rounded = Number(Number(value).toPrecision(4));
  const size = Math.abs(rounded);
  return size > 0 && (size < 1e-3 || size >= 1e6) ? rounded.toExponential() : String(rounded);
}

export function duration(seconds) {
  const units = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1], ["ms", 1e-3], ["µs", 1e-6]];
  const [name, size] = units.find(([, size]) => seconds >= size) ?? units.at(-1);
  const amount = seconds / size;
  return `${amount < 10 ? amount.toFixed(1) : compact(amount)} ${name}`;
}
