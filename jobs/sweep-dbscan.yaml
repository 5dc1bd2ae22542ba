# Which spatial filter, if any, gives the best learning curve?
#   defectfarm run jobs/sweep-dbscan.yaml dataset=NAME hours=8 trials=null
kind: sweep
of: simulate
dataset: demo-wafers  # synthetic, and generated on first use

model: compact
use_pool: false
strategy: least_margin  # as in the paper
start: 50
query: 25
growth: 0.2
size: 48
budget: 300
seeds: 3
trials: 24
objectives: {area: max}  # under the validation macro F1 curve

# The base job, and so the first trial, has no filter.
search:
  filter.scope: {choice: [query, wafer]}
  filter.eps: {log: [2, 40]}  # in the unit of the data set's positions
  filter.min_points: {integer: [2, 10]}
  filter.margin_weighted: {choice: [false, true]}
