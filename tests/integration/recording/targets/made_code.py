"""Runs code that is made anew each time, and so lies where the last did. A block's size tells its file."""

KEPT = [None] * 300
for number in range(300):
    kind = number % 3
    KEPT[number] = eval(compile("bytes(size)", f"made-{kind}.py", "eval"), {"size": 70_000 + kind * 1000})
