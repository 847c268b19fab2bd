# Anomaly detection: payments to look into. See docs/anomaly.md.
name: payments
data: incoming/

task: anomaly
anomaly: {alert_budget: 0.01}    # the share of rows to flag
target: fraud                    # optional, and may be empty in most rows: it is for the audit alone
positive: "yes"

columns:                         # no bounds: a row that broke one would be quarantined, not audited
  amount: {type: number, required: true}
  hour: {type: integer}
  payments_this_week: {type: integer}
  channel: {type: category}

fairness:
  groups: [sex]
  max_gap: 0.10
