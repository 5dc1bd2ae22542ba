# Does the spatial filter help? Each scope against no filter and against random picks.
# On demo-wafers the classes are tied to the clusters; on demo-wafers-untied they are not.
kind: simulate
dataset: demo-wafers  # synthetic, and generated on first use

model: compact
use_pool: false
strategy: least_margin  # as in the paper
start: 50
query: 25
growth: 0.2
size: 48
budget: 300
seeds: 5
filter: {eps: 10, min_points: 5}  # eps is in the unit of the data set's positions

arms:
  no-filter: {}
  query-filter: {filter: {scope: query}}
  wafer-filter: {filter: {scope: wafer}}
  random: {strategy: random}
