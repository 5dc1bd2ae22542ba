# One classifier on all of the train split's labels.
#   defectfarm run jobs/train.yaml dataset=NAME promote_as=MODEL
kind: train
dataset: demo-wafers  # synthetic, and generated on first use

crop: auto            # pixels cut around each defect, or `frame`
size: auto            # what the crop is scaled to
model: auto           # or compact, dinov2, dinov2-tuned, the paper's squeezenet, ...
workers: 1            # two or more share the training on Ray Train; each takes a GPU where the cluster has them
