# Lifts real defects off their images, reshapes them and sets them onto good images.
#   defectfarm run jobs/synthesize.yaml dataset=NAME good=GOOD_CLASS save_as=NEW_NAME
# For a CycleGAN, which downloads VGG16, add method=cyclegan. For the paper's, which is sized for a
# GPU, add generator.preset=full.
kind: synthesize
dataset: demo-epoxy   # synthetic, and generated on first use

good: good            # every other class is a defect
synthetic_images: 400
