# Decision making: which offer to make. See docs/decision.md.
name: offers
data: incoming/
id: customer_id

task: decision
target: bought                   # the reward; higher is better
decision:
  action: offer                  # what was done
  propensity: propensity         # the probability with which the logging policy did it
  max_harm: 0                    # the mean reward that a group may lose

columns:                         # only what is known before the decision
  months_as_customer: {type: integer, minimum: 0}
  last_spend: {type: number, minimum: 0}
  channel: {type: category}

fairness:
  groups: [sex]
