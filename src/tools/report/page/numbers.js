// Numbers as text, and scales with round ticks.

const count = (value) => value.toLocaleString("en-US");
const stepRange = (first, last) => (first === last ? `step ${count(first)}` : `steps ${count(first)}–${count(last)}`);

function figure(value, digits = 5) {
  if (value === undefined) return "–";
  if (value === null) return "not finite";
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-3 || size >= 1e12)) return Number(value.toPrecision(digits)).toExponential();
  return value.toLocaleString("en-US", { maximumSignificantDigits: digits });
}

function tickLabel(value) {
  const size = Math.abs(value);
  if (size < 1e4 || size >= 1e12) return figure(value, 8);
  const [unit, suffix] = size >= 1e9 ? [1e9, "G"] : size >= 1e6 ? [1e6, "M"] : [1e3, "k"];
  return figure(value / unit, 8) + suffix;
}

// 1, 2 or 5 times a power of ten.
function roundInterval(rough) {
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * [1, 2, 5, 10].find((factor) => factor * power * 1.2 >= rough);
}

function linearTicks(low, high, most, smallestInterval = 0) {
  const interval = Math.max(smallestInterval, roundInterval((high - low) / most));
  const first = Math.ceil(low / interval - 1e-9);
  const length = Math.min(50, Math.floor(high / interval + 1e-9) - first + 1);
  return Array.from({ length }, (_, i) => (first + i) * interval);
}

function logTicks(low, high, most) {
  const decades = Math.log10(high) - Math.log10(low);
  if (decades < 1) return linearTicks(low, high, most);
  const stride = Math.ceil(decades / most);
  const factors = decades * 3 <= most + 2 ? [1, 2, 5] : decades * 2 <= most + 2 ? [1, 3] : [1];
  const ticks = [];
  for (let power = Math.floor(Math.log10(low)); power <= Math.log10(high); power += stride)
    ticks.push(...factors.map((factor) => factor * 10 ** power));
  return ticks.filter((tick) => tick >= low && tick <= high);
}

// Maps [low, high] to the pixels [from, to].
function scale(low, high, from, to, logarithmic = false) {
  const warp = logarithmic ? (value) => Math.log(Math.max(value, low)) : (value) => value;
  return (value) => Math.round(10 * (from + ((warp(value) - warp(low)) / (warp(high) - warp(low))) * (to - from))) / 10;
}

// The range of an axis that holds the values with some room around them.
function paddedRange(values, logarithmic, fromZero) {
  let low = values.reduce((a, b) => Math.min(a, b));
  const high = values.reduce((a, b) => Math.max(a, b));
  if (logarithmic) {
    const room = high > low ? (high / low) ** 0.05 : 1.1;
    return [low / room, high * room];
  }
  if (fromZero) low = Math.min(low, 0);
  const room = (high - low || Math.abs(high) || 1) * 0.06;
  return [low >= 0 ? Math.max(0, low - room) : low - room, high + room];
}
