"""Judgements of whole analyses: replicas together, one run against another, and the gate."""
