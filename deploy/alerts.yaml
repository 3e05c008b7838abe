# Prometheus alert rules for `leakblame run --listen`. docs/long-runs.md describes the metrics.
groups:
  - name: leakblame
    rules:
      - alert: LeakblameLeak
        expr: leakblame_leak_holder_info * ignoring (holder) group_left leakblame_leak_bytes_per_second
        for: 30s
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.instance }} leaks {{ $value | humanize1024 }}B a second
            {{- if $labels.label }} in {{ $labels.label }}{{ end }}
          description: >-
            Made at {{ or $labels.site "an unknown line" }}, held by {{ or $labels.holder "something not yet found" }}.
            Run `leakblame report` on its capture for the requests and the fix.
      - alert: LeakblameLimitNear
        expr: leakblame_seconds_to_limit < 3600
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "A leak will take {{ $labels.instance }} to its memory limit in {{ $value | humanizeDuration }}"
      - alert: LeakblameNearMiss
        expr: >-
          leakblame_peak_headroom_bytes / (leakblame_peak_bytes + leakblame_peak_headroom_bytes) < 0.1
          and time() - leakblame_peak_timestamp_seconds < 3600
        labels:
          severity: warning
        annotations:
          summary: >-
            A peak left {{ $labels.instance }} only {{ $value | humanizePercentage }} of
            {{ if $labels.gpu }}GPU {{ $labels.gpu }}{{ else }}its memory limit{{ end }}
          description: "`leakblame report` on its capture says what was live, and `leakblame size` what limit to set."
      - alert: LeakblameWorkerDied
        expr: increase(leakblame_worker_deaths_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "A worker of {{ $labels.instance }} has died. `leakblame report` says how."
      - alert: LeakblameBlind
        expr: leakblame_recording == 0 or leakblame_blind_spots > 0 or time() - leakblame_verdict_timestamp_seconds > 300
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "leakblame could miss a leak in {{ $labels.instance }}. Its stderr, or `leakblame report`, says why."
