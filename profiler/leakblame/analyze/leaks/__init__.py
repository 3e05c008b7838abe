"""The model of growth applied to each line, and the grouping of lines by cause."""
