"""python with_memray.py FOLDER [SCRIPT]: runs the script under the memray in that folder, or prints what it saw."""

import collections
import glob
import linecache
import runpy
import sys

sys.path.append(sys.argv[1])
import memray

MOST_PROCESSES, MOST_STACKS, MOST_PYTHON, MOST_NATIVE = 2, 5, 10, 6


def size(count):
    return f"{count / (1 << 20):,.1f} MiB"


def print_largest(title, records):
    """Stacks with the same Python lines are one, and the heaviest of them gives the native frames."""
    alike = collections.defaultdict(list)
    for record in records:
        alike[tuple(record.stack_trace())].append(record)
    totals = collections.Counter({stack: sum(one.size for one in some) for stack, some in alike.items()})
    print(f"\n{title}: {size(sum(totals.values()))}")
    for stack, total in totals.most_common(MOST_STACKS):
        print(f"\n  {size(total)} in {sum(one.n_allocations for one in alike[stack]):,} allocations")
        native = max(alike[stack], key=lambda one: one.size).native_stack_trace()
        native = [name for name, *_ in native if not name.lstrip("_").startswith(("Py", "pymalloc", "<unknown"))]
        print(f"    native: {' < '.join(name[:70] for name in native[:MOST_NATIVE])}")
        own = [frame for frame in stack[MOST_PYTHON:] if frame[1].endswith("app.py")]
        for function, file, line in (*stack[:MOST_PYTHON], *own):
            print(
                f"    {file.rpartition('-packages/')[2]}:{line} in {function}   {linecache.getline(file, line).strip()}"
            )


def print_report():
    readers = [memray.FileReader(path) for path in glob.glob("memray.bin*")]
    for reader in sorted(readers, key=lambda one: -one.metadata.peak_memory)[:MOST_PROCESSES]:
        levels = list(reader.get_memory_snapshots())
        print(f"Process {reader.metadata.pid}")
        for name in ("rss", "heap"):
            print(
                f"{name} over time: {', '.join(size(getattr(one, name)) for one in levels[:: len(levels) // 16 + 1])}"
            )
        print_largest("At the high-water mark", reader.get_high_watermark_allocation_records(merge_threads=True))
        print_largest("Not freed at the end", reader.get_leaked_allocation_records(merge_threads=True))


if sys.argv[2:]:
    sys.argv = sys.argv[2:]
    sys.path[0] = "."
    with memray.Tracker("memray.bin", native_traces=True, trace_python_allocators=True, follow_fork=True):
        kept = runpy.run_path(sys.argv[0], run_name="__main__")
else:
    print_report()
