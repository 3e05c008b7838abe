"""Findings in, output out: terminal, JSON, HTML, plots and exports."""
