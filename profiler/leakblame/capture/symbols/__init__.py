"""Names for addresses and frames: functions, source lines, global variables and libraries."""
