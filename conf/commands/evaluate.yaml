# Usage: python -m torchtd.evaluate data=FILE gamma=G [key=value ...]
#
# Estimates what a target policy would have earned, from a log with one row per step and the
# columns episode, reward, behavior_prob and target_prob.

data: null              # CSV, JSON Lines, Parquet, Feather, NPZ or HDF5; a folder of them; minari:ID
gamma: null
out: null               # by default a new folder under runs/
seed: 0                 # of the bootstrap and the fits

target: null            # in place of its column: a run folder, or package.function
target_epsilon: 0       # the share of uniform actions mixed into that
behavior: null
behavior_epsilon: 0

columns:                # the log's own names, where they are not the usual ones
  episode: null         # or a list of columns that together name an episode
  reward: null
  behavior_prob: null
  behavior_log_prob: null
  target_prob: null     # or a list, with a column for each action
  step: null            # counts an episode's steps, without gaps
  order: null           # sorts them: any numbers, or dates with the year first
  action: null
  action_mask: null     # 1 for each action that is allowed
  obs: null             # one column, a list, or the stem of obs_0, obs_1, ...
  next_obs: null
  terminated: null
  truncated: null
  done: null            # terminated or truncated
  is_first: null        # an episode's first row
  is_last: null         # as in RLDS: a last row that holds only the final observation
ignore: []              # columns to leave unread, whatever they look like
one_step_episodes: false  # true if each row is a whole episode, as in a bandit's log
first_action: null      # the number of the first action, if that is not 0

fit:                    # fitted and doubly robust estimates, given observations and a whole policy
  enabled: true
  loss: auto            # lstd, td, rg_naive, gtd2, tdc, tdrc, or package.function
  net: auto             # tabular, linear, mlp, conv, or package.Class
  hidden: [64, 64]
  obs_shape: null       # for a network that needs observations unflattened
  steps: 2000
  batch_size: 128
  lr: null              # Adam's first step size; by default one that suits the network
  folds: 4              # for cross-fitting
  refits: 15            # on resampled episodes, for the fitted estimate's interval
