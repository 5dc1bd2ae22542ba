# The best learner as a teacher, a quick network as its student, and a cascade of the two.
#   defectfarm run jobs/distil.yaml dataset=NAME promote_as=MODEL
kind: distil
dataset: demo-wafers  # synthetic, and generated on first use

crop: auto
model: auto           # the teacher
student: auto         # or compact, convnext-atto. It also sees the images that have no label
