# With no labels at all: two clusters, shown in the report for you to name.
#   defectfarm run jobs/cluster.yaml dataset=NAME
#   defectfarm run jobs/cluster.yaml dataset=NAME names=[good,defective] promote_as=MODEL
kind: cluster
dataset: demo-epoxy       # synthetic, and generated on first use

recogniser: vgg16_kmeans  # or autoencoder_kmeans, which needs no download
