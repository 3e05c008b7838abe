"""Judges the growth of recorded blocks. Rows are grouped by their cause (`group`), each group is measured (`measure`),
`inspectors` add notes, and `decide` gives the verdict. `join` then gathers what has no cause of its own."""
