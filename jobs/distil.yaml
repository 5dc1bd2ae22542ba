# The best learner as a teacher, and the compact network, under 1 MB, as its student.
#   defectfarm run jobs/distil.yaml dataset=NAME promote_as=MODEL
kind: distil
dataset: demo-wafers  # synthetic, and generated on first use

crop: auto
model: auto           # the teacher
student_steps: 10000  # the student also sees the images that have no label
