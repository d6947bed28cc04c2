# Usage: python -m torchtd.record env=NAME out=FILE [key=value ...]
#
# Records episodes as a log for torchtd.evaluate.

env: null               # one of torchtd's problems, or a Gymnasium id
out: null               # a new .csv, .tsv or .parquet file
episodes: 1000
behavior: null          # a run folder or package.function; else the problem's own, or uniform
behavior_epsilon: 0     # the share of uniform actions mixed into it
target: null            # the same; without one, only a finite problem's own is recorded
time_limit: null        # by default the environment's own, or 1,000 steps
seed: 0
action_mask: true       # keep to the allowed actions, if the environment says which they are
kwargs: {}              # for gymnasium.make, as in +kwargs.file=maze.txt
