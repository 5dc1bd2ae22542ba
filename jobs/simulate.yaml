# Active learning against labels that are already known: how many does it take?
#   defectfarm run jobs/simulate.yaml dataset=NAME budget=1000
kind: simulate
dataset: demo-wafers  # synthetic, and generated on first use

crop: auto            # pixels cut around each defect, or `frame`
size: auto            # what the crop is scaled to
model: auto           # the compact network or pretrained features, as the labels favour
budget: 500           # labels
seeds: 5

# An arm names only the settings in which it differs from the job.
arms:
  default: {}
  random: {strategy: random}
