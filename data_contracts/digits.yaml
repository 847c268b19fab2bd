# A list column as a block of features: 8 x 8 images of handwritten digits. See docs/text.md.
name: digits
data: incoming/

task: classification
target: digit
algorithms: [svm]

columns:
  pixels: {type: vector, size: 64, required: true}    # a list of another length is quarantined
  digit: {type: label}
