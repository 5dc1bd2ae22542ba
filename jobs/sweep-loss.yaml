# Which weights of the cycle loss make the most useful defects? Each trial trains a generator and
# then a recogniser on its images, and is scored on real validation defects.
#   defectfarm run jobs/sweep-loss.yaml dataset=NAME good=GOOD_CLASS
kind: sweep
of: compare
dataset: demo-epoxy  # synthetic, and generated on first use

real_defects: 16
recognisers: [compact]
augmentations: [enhanced_cyclegan]
generator: {preset: compact, pairs: 1500}
trials: 8
seeds: 3             # one seed gives no verdict
objectives: {auroc: max}

references:
  - {generator.beta: 0, generator.gamma: 0}  # plain CycleGAN
search:
  generator.alpha: {log: [0.5, 20]}
  generator.beta: {log: [0.1, 10]}
  generator.gamma: {log: [0.1, 10]}
