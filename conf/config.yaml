# The trainer's keys. The comment above each key is its entry in the docs' key reference.
#
# An option of a group, such as algo=tdc, changes a few of these. tuned.yaml then fills in those that
# are still `auto`. A part, such as a rule or an optimizer, has further keys, which --help lists.
defaults:
  - _self_
  - features: null
  - optim: sgd
  - net: linear
  - env: baird
  - algo: tdc

## Budget and seeds

# How many environment steps each run takes.
steps: auto
# A budget in episodes, in place of `steps`.
episodes: null
# The first seed. The runs use `seed`, `seed` + 1, and so on.
seed: 0
# How many seeds each setting is run with.
num_seeds: 1
# How many environments feed each run. By default that is one, or more with `algo.rollout`.
# Keys that count steps count them over all of these.
num_envs: auto
# `sampled` learns from experience. With `expected`, each step is one sweep: the exact expected
# update over all the states of a finite MDP.
updates: sampled

## Evaluation points

# Metrics are taken at the start, after every so many steps, and at the end. Under a budget in
# episodes this counts episodes.
eval_every: auto
# In place of `eval_every`, this many points for each power of ten. That suits a logarithmic axis.
eval_per_decade: null
# The metrics to keep, as in `[rmspbe,package.Class]`. By default all the built-in ones are kept.
metrics: null

## The machine

# `cpu` or `cuda`. By default a GPU is taken only for many runs with a network.
device: auto
# `float32` or `float64`. The default is `float32`, except for expected updates.
dtype: auto
# `eager` starts at once, and `compiled` steps much faster. By default long jobs are compiled.
engine: auto
# How many threads the compiled engine uses. By default there is one for each core.
workers: auto
# The most runs to hold in memory at once. By default that is about 2 GB of them.
chunk_runs: null
# How many runs one call of the compiled code steps. By default that depends on their size.
block_runs: null
# The run folder. By default it is a new one under `runs/`.
out: null
# The time between checkpoints.
checkpoint_seconds: 60

## Evaluation

eval:
  # In control, how many fresh episodes the greedy policy plays at each evaluation point.
  episodes: 10
  # How many it plays at the last point. By default they fill a fifth of the budget, up to
  # 20,000 steps.
  final_episodes: null
  # In control on a finite MDP, whether `rmsve` compares with the target policy's action values or
  # with the optimal ones.
  against: policy
  # The most steps of one such episode. By default that is the time limit, or else 1,000.
  max_steps: null
  # In prediction without a model, the most processor time to spend on estimating the true values
  # for `rmsve`. 0 leaves that metric out.
  playout_seconds: 10

## Diagnostics

diagnostics:
  # The steps or episodes between diagnoses, which must be a multiple of `eval_every`. By default a
  # run gets about 10, or 20 if it is long and has a network. 0 turns them off.
  every: auto
  # How many of each setting's seeds are diagnosed. By default that makes about 256 runs in all.
  seeds: auto
  # Whether TensorBoard gets pictures of the first run's values. By default it does if the budget
  # is at least 2,000 steps.
  pictures: auto

## What counts as diverged

divergence:
  # A run has diverged if its weights' norm ends above this multiple of its usual scale: the largest
  # of the first norm, the true values and the rewards.
  weight_factor: 1.0e+6
  # A run has also diverged if that norm ends above this number.
  weight_norm: null
  # A run has also diverged if its RMSVE ends above this multiple of the largest of its first RMSVE,
  # the true values and the rewards. The default is 10.
  error_factor: auto

algo:
  name: ???

  ## What to predict

  # `state` learns state values. The others learn action values, and bootstrap from the next action,
  # from the target policy's mean, or from the greedy action.
  target: state
  # λ, the decay of eligibility traces and λ-returns.
  lam: 0
  # The number of steps in an n-step return.
  n: 1
  # Hold each episode's updates back until it ends. With λ = 1 that is Monte Carlo.
  episodic: false
  # Learn differential values: use no discount, and measure rewards from their learned average.
  differential: false
  # Reward centering: measure rewards from their learned average, but keep the discount. Results add
  # the average back.
  centering: false
  # The step size of that average, as a multiple of `optim.lr`.
  reward_lr_ratio: auto

  ## Which way to move

  # A built-in rule's name, or your own as `package.Class`.
  rule: semi_gradient
  # The form of h, a gradient rule's second estimate: a linear `head` on the last hidden layer, a
  # `network` of its own, or the `tangent` ∇v·h.
  aux: auto
  # η, the step size of h as a multiple of `optim.lr`.
  aux_lr_ratio: auto
  # With `algo.aux=network`, whether h's last layer starts at zero.
  aux_starts_at_zero: true
  # With `algo.aux=tangent`, whether to keep the term that holds the Hessian.
  curvature: true

  ## How much a sample counts

  # How traces and n-step returns are corrected off-policy. With `action_dependent`, `algo.lam` is
  # that method's ζ.
  cut: importance
  # An upper bound on the importance ratio ρ.
  rho_clip: null
  # Weight each update by its emphasis, as emphatic TD does.
  emphasis: false
  # The decay of the follow-on trace, from which the emphasis is built. By default it is γ.
  emphasis_beta: null
  # Build the follow-on trace from only this many earlier steps. 0 uses them all.
  emphasis_steps: 0
  # How much each state matters to an emphatic method: a number for each state, or
  # `package.function` of a batch of observations.
  interest: null

  ## Less variance

  # Report the mean of the weights over time (Polyak-Ruppert averaging), and not the latest ones.
  average: false
  # The step at which that mean begins.
  average_from: 0
  # Weighted importance sampling: divide each feature's step size by its usage, which is a running
  # sum of the importance weights with which it has been seen.
  usage: false
  # The rate at which usage is forgotten.
  usage_kappa: auto
  # Each feature's usage at the start.
  usage_initial: auto

  ## Acting

  # The behaviour policy in control. `fixed` is the problem's own, or else the uniform one.
  behavior: auto
  # The target policy in control.
  policy: auto
  # ε, the probability of a uniformly random action, once `algo.explore_steps` have passed.
  epsilon: auto
  # ε at the start, if there are `algo.explore_steps`.
  epsilon_start: 1.0
  # The temperature of a softmax behaviour, once `algo.explore_steps` have passed.
  temperature: auto
  # The temperature at the start, if there are `algo.explore_steps`.
  temperature_start: 1.0
  # The steps over which ε or the temperature changes linearly. 0 keeps it constant.
  explore_steps: auto

  ## Deep learning

  # How many steps the replay buffer holds. With 0 the run learns from each step as it comes.
  replay: 0
  # How many steps each update draws from the replay buffer.
  batch_size: 32
  # In place of replay, collect this many steps in each environment, and then learn from them.
  rollout: 0
  # How many passes to make over each rollout.
  epochs: auto
  # How many updates each of those passes is split into.
  minibatches: auto
  # The step at which updates begin.
  learning_starts: 0
  # The steps between copies of the weights to a target network. 0 means no such network.
  target_every: 0
  # Use a soft target network, which moves this share of the way to the weights in each update.
  target_rate: null
  # κ. The gradient gains κw for every weight w of the value network, which pulls it towards zero.
  ridge: 0
  # How many sets of values the network gives, for `algo.rule=iterated`.
  heads: 1
  # Double Q-learning: the trained network chooses the next action, and the target network values it.
  double: false
  # Standardise the observations and scale the rewards, by running statistics.
  normalize: false
  # What algo.normalize divides the rewards by: the deviation of the `returns`, or the root mean
  # square of the `rewards`.
  scale_by: auto

## The problem

env:
  name: ???
  # The discount γ. By default it is the problem's own.
  gamma: auto
  # Truncate episodes after this many steps. 0 or null means no limit.
  time_limit: auto
  # The policy to evaluate in prediction without a model: a list of probabilities, a run folder, or
  # `package.function`. By default it is uniform.
  policy: null

## Features

features:
  name: auto
  # The lower bounds of the region that the features cover. By default they are the environment's.
  low: null
  # The upper bounds of that region.
  high: null
  # Whether a linear network gets binary features as the indices of their ones, which is faster. By
  # default it does if the rule allows that.
  sparse: auto

## The optimizer

optim:
  name: ???
  # α, the step size. One that you give is used as it is, and not divided by the number of tilings.
  lr: auto
  # The steps over which the step size changes linearly. 0 keeps it constant.
  decay_steps: auto
  # The share of `optim.lr` at which it ends.
  decay_to: auto
  # An upper bound on the norm of the whole gradient. By default there is none, except for 10 with
  # rollouts.
  clip_norm: auto
