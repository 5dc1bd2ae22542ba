# How much around a defect should a model see? The paper's accuracy curve and its elbow.
#   defectfarm run jobs/sweep-crop.yaml dataset=NAME promote_as=MODEL
kind: sweep
of: train
dataset: demo-wafers  # synthetic, and generated on first use

crop: 64              # the base job, which is the first trial
model: compact
size: 64
folds: 5              # by wafer or group, outside the test split
objectives: {accuracy: max}
search:
  crop: {choice: [16, 24, 32, 48, 64, 90, 128, 180]}
