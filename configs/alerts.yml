# Alerting rules for Prometheus, on what `evokm monitor` serves at /metrics.
# Name this file under `rule_files`, and scrape 127.0.0.1:7680.
groups:
  - name: evokm
    # `for` starts again whenever its series is missing or changes a label. So the troubles are
    # recorded without the labels that may change, and each also counts while it has held for more
    # than half of the last minutes: over 15 of 30 steps, or over 30 of 60.
    rules:
      - record: evokm:down
        expr: evokm_up == 0
      - record: evokm:unwatched
        expr: max_over_time(evokm_up[1d]) unless evokm_up
      - record: evokm:sensor_trouble
        expr: max without (condition) (evokm_condition{condition=~"sensor fault|sensors silent|bad stamps"} == 1)
      - record: evokm:channel_faulty
        expr: max without (reason) (evokm_channel_faulty == 1)
      - record: evokm:not_learning
        expr: max without (condition) (evokm_condition{condition=~"paused|adapting|inaccurate|unexplained"} == 1)

      - alert: EvokmDown
        expr: evokm:down or count_over_time(evokm:down[5m:10s]) > 15
        for: 30s
        annotations:
          summary: The node does not answer.
      # Every other rule goes quiet without the monitor. The first two terms name one among several.
      - alert: EvokmMonitorDown
        expr: evokm:unwatched or count_over_time(evokm:unwatched[5m:10s]) > 15 or on () absent(evokm_up)
        for: 1m
        annotations:
          summary: The monitor does not answer, so no other alert can fire.
      - alert: EvokmDiskTrouble
        expr: evokm_condition{condition="disk trouble"} == 1
        annotations:
          summary: "{{ $labels.mapping }} cannot write to its state folder."
      - alert: EvokmSensorTrouble
        expr: >
          max_over_time(evokm_condition{condition=~"sensor fault|sensors silent|bad stamps"}[2m]) == 1
          and ignoring (condition)
          (evokm:sensor_trouble or count_over_time(evokm:sensor_trouble[5m:10s]) > 15)
        for: 1m
        annotations:
          summary: "{{ $labels.mapping }} gets no good rows: {{ $labels.condition }}."
      - alert: EvokmChannelFaulty
        expr: >
          max_over_time(evokm_channel_faulty[2m]) == 1
          and ignoring (reason)
          (evokm:channel_faulty or count_over_time(evokm:channel_faulty[5m:10s]) > 15)
        for: 1m
        annotations:
          summary: "{{ $labels.mapping }} has bad readings in {{ $labels.channel }}: {{ $labels.reason }}."
      # The model follows such a change, so its error would not tell anybody for long.
      # Friction that falls is a warm-up.
      - alert: EvokmNeedsService
        expr: >
          time() - evokm_change_timestamp_seconds{channel!="", reason!="return"} < 3600
          and ignoring (reason) evokm_change_size
          unless ignoring (reason) evokm_change_size{cause="friction"} < 0
        annotations:
          summary: "{{ $labels.mapping }} found a change in {{ $labels.channel }}: {{ $labels.cause }}."
      - alert: EvokmNotLearning
        expr: evokm:not_learning or count_over_time(evokm:not_learning[10m:10s]) > 30
        for: 1h
        annotations:
          summary: "{{ $labels.mapping }} has been paused, adapting, inaccurate or unexplained for most of an hour."
      - alert: EvokmKeepsChanging
        expr: increase(evokm_drifts_total[1h]) > 20
        annotations:
          summary: "{{ $labels.mapping }} has changed over 20 times in an hour."
      - alert: EvokmErrorGrew
        expr: avg_over_time(evokm_nmse[10m]) > 10 * quantile_over_time(0.5, evokm_nmse[1d])
        for: 10m
        annotations:
          summary: "{{ $labels.mapping }} errs ten times as much as it usually does."
