# The experiment of Alam and Kehtarnavaz, scored both their way and on real defects only.
# It is sized for a GPU. On a few CPU cores, add:
#   generator.preset=compact generator.pairs=2000 size=64 epochs=10 seeds=2
kind: compare
dataset: demo-epoxy  # synthetic, and generated on first use

real_defects: 16
good_images: 1400
synthetic_images: 1400
real_share: 0        # the paper does not repeat the real defects
seeds: 3
paper_protocol: true

recognisers: [autoencoder_mlp, vgg16, autoencoder_kmeans, vgg16_kmeans]
augmentations: [none, class_weights, classic, enhanced_cyclegan]
generator: {preset: full, augment: false, averaging: 0}
