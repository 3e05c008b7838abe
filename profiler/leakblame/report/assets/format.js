// Sizes as the terminal prints them.
function formatSize(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  let unit = 0;
  for (; Math.abs(bytes) >= 1023.5 && unit < 4; unit++) bytes /= 1024;
  return `${bytes.toFixed(unit && Math.abs(bytes) < 99.95 ? 1 : 0)} ${units[unit]}`;
}
