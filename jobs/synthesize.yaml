# A CycleGAN for each defect class turns good images into synthetic defects.
#   defectfarm run jobs/synthesize.yaml dataset=NAME good=GOOD_CLASS save_as=NEW_NAME
kind: synthesize
dataset: demo-epoxy   # synthetic, and generated on first use

good: good            # every other class is a defect
synthetic_images: 400
workers: 1            # data-parallel

generator:
  preset: compact     # `full` is the paper's 128 px one, for GPUs
  beta: 1             # LPIPS; downloads VGG16. With gamma, 0 is plain CycleGAN
  gamma: 1            # 1 - SSIM
