// Sizes as the terminal prints them, which rounds a half to the even digit.
function formatSize(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  let [size, unit] = [Math.round(bytes), 0];
  for (; Math.abs(size) >= 1023.5 && unit < 4; unit++) size /= 1024;
  const digits = unit && Math.abs(size) < 99.95 ? 1 : 0;
  const options = { minimumFractionDigits: digits, maximumFractionDigits: digits, roundingMode: "halfEven", useGrouping: false };
  return `${size.toLocaleString("en-US", options)} ${units[unit]}`;
}

const formatCount = (number) => Math.round(number).toLocaleString("en-US");
const byId = (id) => document.getElementById(id);
