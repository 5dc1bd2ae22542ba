# The experiment of Koutroulis et al. (2020), with the arms that it lacks.
# docs/active-learning.md lists what we decided where the paper is silent.
kind: simulate
dataset: demo-wafers  # synthetic, and generated on first use

crop: 90
size: 90
seeds: 3
measure: weighted_f1

model: squeezenet     # Adam at 0.001, batches of 32, 10 epochs a round
start: 200
stratified: true
strategy: least_margin
query: 128
growth: 0
rounds: 15
budget: 1992
filter: {scope: query, eps: 10, min_points: 5, refill: false}

arms:
  cnn: {}
  svm: {model: svm}
  mlp: {model: mlp}
  cnn-all-labels: {start: all}
  cnn-no-filter: {filter: {scope: none}}
  random: {strategy: random, filter: {scope: none}}
