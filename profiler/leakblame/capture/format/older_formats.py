"""Where the structures of earlier formats differ from layout.py. These are released, and never change."""

from .structs import Field, Layout

FORMAT_1_LABEL = Layout(128, {"ok": Field(0, "u8"), "error": Field(8, "u8"), "name": Field(16, "S112")})
END_OF_COMMAND = {1: 4096, 2: 4024}
"""For each older format, the offset at which the header's command line ends. Later formats shortened the command line
to make room for new fields."""
