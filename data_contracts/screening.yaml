# The demo's contract. Its data is SYNTHETIC: no real patients, and no real disease.
name: screening
intended_use: A demonstration on synthetic data. Not for any decision about a person.
data: incoming/                  # new files here lead to retraining
id: patient_id                   # all rows of one id stay on one side of every split

task: classification
target: disease
positive: "yes"

columns:
  age: {type: integer, minimum: 0, maximum: 110, required: true, feature: true}
  sex: {type: category, required: true}
  site: {type: category, values: [north, south, east, west]}
  smoker: {type: boolean}
  bmi: {type: number, minimum: 8, maximum: 80, max_missing: 0.3}
  marker_a: {type: number, minimum: 0}
  marker_b: {type: number, minimum: 0}
  blood_pressure: {type: number, minimum: 40, maximum: 260}
  disease: {type: label, values: ["no", "yes"]}

fairness:
  groups:                        # audited; not features unless `feature: true`
    - sex
    - {column: age, cuts: [18, 65]}
  max_gap: 0.10

retrain: {every: 1m}
