# Association rules: what is bought together. See docs/association.md.
name: baskets
data: incoming/
id: basket_id                    # not needed if each row holds a list of items

task: association
association:
  item: item
  min_support: 0.006
  min_confidence: 0.25

columns:
  item: {type: category, required: true}          # for lists: {type: items}

fairness:
  groups: [shop]                 # every rule is also counted in each group
