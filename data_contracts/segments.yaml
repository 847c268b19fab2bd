# Clustering: kinds of customer. See docs/clustering.md.
name: segments
data: incoming/
id: customer_id

task: clustering
clustering: {max_k: 8}           # k is chosen from 2 to 8; write `k: 4` to fix it

columns:
  years_as_customer: {type: number, minimum: 0}
  yearly_spend: {type: number, minimum: 0, required: true}
  visits: {type: integer, minimum: 0}
  channel: {type: category, values: [web, shop]}

fairness:
  groups: [sex, {column: age, cuts: [30, 60]}]    # each cluster's make-up is shown by these
