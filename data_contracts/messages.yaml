# Text beside other columns: which support messages are complaints? See docs/text.md.
name: complaints
data: incoming/

task: classification
target: is_complaint
positive: "yes"
operating_point: {min_specificity: 0.99}    # few false alarms; remove it to weigh both kinds of error alike

columns:
  message: {type: text}                     # any script; hashed, so the model holds no vocabulary
  products: {type: items}                   # a list of names, each one token
  channel: {type: category}
  language: {type: category}
  is_complaint: {type: label, values: ["no", "yes"]}

fairness:
  groups: [language]
