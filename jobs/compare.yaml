# Which recogniser and which augmentation catch real defects from a few examples?
#   defectfarm run jobs/compare.yaml dataset=NAME good=GOOD_CLASS promote_as=MODEL
kind: compare
dataset: demo-epoxy     # synthetic, and generated on first use

good: good              # every other class is a defect
real_defects: 16        # drawn anew for each seed; null uses all
seeds: 5
false_alarm_rate: 0.05  # sets the threshold, on held-out good images

# `default` downloads DINOv2-S. The paper's are autoencoder_mlp, vgg16, autoencoder_kmeans and
# vgg16_kmeans.
recognisers: [default, compact]
# Also class_weights, oversampling, paste, scratches, transplant, cyclegan and enhanced_cyclegan.
# Join several with `+`. classic+transplant did best in our runs.
augmentations: [none, classic]
