# Prometheus rules for `talostack watch`. docs/how-to/monitoring.md says what to do about each.
groups:
  # No window, hold on another node or running round delays these.
  - name: talostack-health
    rules:
      - alert: TalostackWatchIsGone
        expr: |
          max by (cluster) (max_over_time(talostack_start_timestamp_seconds[1d]))
            unless on (cluster) talostack_start_timestamp_seconds
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No watch reports on {{ $labels.cluster }}, so nothing is repaired and no other alert can fire."
      - alert: TalostackMonitorIsStuck
        expr: max by (cluster) (talostack_problem{kind="monitor-stuck"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "watch has stopped looking at {{ $labels.cluster }}. Its log tells why."
      - alert: TalostackClusterIsSilent
        # Longer than the reboot of a lone control plane.
        expr: max by (cluster) (talostack_problem{kind=~"kubernetes-silent|talos-silent"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.cluster }} does not answer, or watch is cut off. `talostack doctor` names the broken link."
      - alert: TalostackNodeIsDown
        # A node that an update took down counts only after timeouts.node.
        expr: max by (cluster, subject) (talostack_problem{kind="node-down"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The node {{ $labels.subject }} is down. `talostack status` tells more."
      - alert: TalostackHeldNodeIsDown
        expr: max by (cluster, subject) (talostack_problem{kind="held-node-down"})
        for: 2m
        labels: {severity: info}
        annotations:
          summary: "The node {{ $labels.subject }} is down. It has a hold, so Talostack leaves it alone."
      - alert: TalostackNodeIsUnreachable
        expr: max by (cluster, subject) (talostack_problem{kind="node-unreachable"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The node {{ $labels.subject }} does not answer on the Talos API."
      - alert: TalostackEtcdHasNoQuorum
        expr: max by (cluster) (talostack_problem{kind="etcd-no-quorum"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "etcd of {{ $labels.cluster }} has no quorum. Bring the control planes back."
      - alert: TalostackEtcdMemberIsDown
        expr: max by (cluster, subject) (talostack_problem{kind="etcd-member-down"})
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "The etcd member {{ $labels.subject }} is not healthy, which puts the quorum at risk."
      - alert: TalostackEtcdAlarm
        expr: max by (cluster, subject) (talostack_problem{kind="etcd-alarm"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "etcd of {{ $labels.cluster }} has the alarm {{ $labels.subject }}. `talostack status` tells what to do."
      - alert: TalostackEtcdIsNearlyFull
        expr: max by (cluster, subject) (talostack_problem{kind="etcd-nearly-full"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "etcd on {{ $labels.subject }} takes over 80% of its quota."
      - alert: TalostackBackupIsLate
        expr: max by (cluster) (talostack_problem{kind="backup-stale"})
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "The scheduled backup of {{ $labels.cluster }} is late. The log of watch tells why."
      - alert: TalostackRepairFailed
        expr: max by (cluster, subject) (talostack_problem{kind="repair-failed"})
        labels: {severity: critical}
        annotations:
          summary: "Talostack has given up repairing {{ $labels.subject }}. `talostack status` tells why."
      - alert: TalostackRepairStopped
        expr: max by (cluster) (talostack_problem{kind="repair-stopped"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The repair of nodes has stopped on {{ $labels.cluster }}. `talostack status` tells why."
      - alert: TalostackCanaryFailed
        expr: max by (cluster, subject) (talostack_problem{kind="canary-failed"})
        labels: {severity: warning}
        annotations:
          summary: "The canary {{ $labels.subject }} failed its soak, so the roll has stopped. `talostack status` tells why."
      - alert: TalostackTaskFails
        expr: max by (cluster, subject) (talostack_problem{kind="task-failed"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The task {{ $labels.subject }} keeps failing on {{ $labels.cluster }}. The log of watch tells why."
      - alert: TalostackNodeStaysOutOfService
        expr: max by (cluster, node) (talostack_node_state{state="maintenance"})
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "An update took {{ $labels.node }} out of service two hours ago. The next update puts it back."
  - name: talostack-rounds
    rules:
      - alert: TalostackIsNotConverging
        # A roll is one round, so raise this if yours take longer.
        expr: |
          time() - talostack_last_success_timestamp_seconds > 4 * 3600
            and time() - talostack_start_timestamp_seconds > 4 * 3600
        labels: {severity: warning}
        annotations:
          summary: "No round has succeeded on {{ $labels.cluster }} for four hours. See its log, or run `talostack doctor`."
      - alert: TalostackRoundsFail
        expr: |
          increase(talostack_rounds_total{result="failure"}[2h]) >= 2
            unless on (cluster) increase(talostack_rounds_total{result="success"}[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Rounds keep failing on {{ $labels.cluster }}."
      - alert: TalostackNodeIsOutOfSync
        expr: talostack_node_in_sync == 0 and on (cluster) talostack_waiting == 0
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} does not match its declaration, and no window or hold explains it."
      - alert: TalostackDriftStays
        # Longer than the gap between two weekly windows.
        expr: talostack_drift > 0
        for: 8d
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.part }} of {{ $labels.cluster }} has differed from its declaration for eight days."
      - alert: TalostackAddonFails
        expr: talostack_addon_failed == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The add-on {{ $labels.addon }} fails on {{ $labels.cluster }}."
      - alert: TalostackCertificateExpires
        expr: talostack_certificate_expiry_timestamp_seconds - time() < 21 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.certificate }} certificate of {{ $labels.cluster }} ends within three weeks."
