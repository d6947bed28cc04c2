# The trainer's keys. The group files change a few each, and tuned.yaml fills in those that are
# `auto`. A part, such as a rule or an optimizer, has keys of its own too, which --help lists.
defaults:
  - _self_
  - features: null
  - optim: sgd
  - net: linear
  - env: baird
  - algo: tdc

steps: auto               # environment steps per run
episodes: null            # a budget in episodes instead; eval_every then counts episodes
eval_every: auto          # metrics are taken at 0, every so often, and at the end
eval_per_decade: null     # or at this many points for each power of ten, for a logarithmic axis
metrics: null             # the metrics to keep, as in [rmspbe,package.Class]; by default all built-in ones
seed: 0                   # runs use seed ... seed + num_seeds - 1
num_seeds: 1
num_envs: auto            # environments that feed each run: 1, or more with algo.rollout.
                          # Keys in steps count over all of them
updates: sampled          # or expected: one sweep of the exact expected update per step
device: auto              # cpu or cuda; auto takes a GPU for many deep runs
dtype: auto               # float32, or float64 (the default for expected updates)
engine: auto              # eager or compiled; auto compiles long jobs
workers: auto             # threads of the compiled engine; auto is one per core
chunk_runs: null          # the most runs in memory at once; by default about 2 GB of them
block_runs: null          # the runs that one call of compiled code steps; by default by their size
out: null                 # the run folder; by default a new one under runs/
checkpoint_seconds: 60

eval:
  episodes: 10            # of the greedy policy in control, fresh ones at each point
  final_episodes: null    # at the last point; by default they fill a fifth of the budget, up to 20,000 steps
  against: policy         # rmsve is against the target policy's action values, or the optimal ones
  max_steps: null         # the cap on each; by default the time limit, or 1,000
  rollout_seconds: 10     # in prediction without a model, the most processor time to spend on finding
                          # true values for rmsve; 0 for none

diagnostics:              # measures of the learning itself, on a sample of recent steps
  every: auto             # a multiple of eval_every, by default for about 20 in all; 0 for none
  seeds: auto             # how many of each setting's seeds, by default for about 256 runs in all
  pictures: auto          # draw the first run's values in TensorBoard; by default from 2,000 steps

divergence:               # a run has diverged if, at its end, it is not finite or past one of these:
  weight_factor: 1.0e+6   # its weights' norm over the largest of their first, the true values and the rewards
  weight_norm: null       # that norm itself
  error_factor: auto      # 10: RMSVE over the largest of its first, the true values' and the rewards'

algo:
  name: ???
  # What to predict
  target: state           # state, sarsa, expected or greedy
  lam: 0                  # λ
  n: 1                    # the steps of an n-step return
  episodic: false         # apply each episode's update at its end; with lam 1, Monte Carlo
  differential: false     # measure rewards from their learned average
  centering: false        # the same with γ < 1 (reward centering). Results add the average back
  reward_lr_ratio: auto   # that average's step size over optim.lr
  # Which way to move
  rule: semi_gradient     # a built-in rule's name (see --help), or package.Class
  aux: auto               # h: a head on the last hidden layer, a network, or the tangent ∇v·h
  aux_lr_ratio: auto      # η: h's step size over optim.lr
  aux_starts_at_zero: true  # with aux=network, zero h's last layer
  curvature: true         # with aux=tangent, keep the Hessian term
  # How much a sample counts
  cut: importance         # the off-policy correction of traces and n-step returns; or retrace,
                          # tree_backup, action_dependent (lam is then ζ), uncorrected, late_retrace, peng
  rho_clip: null          # an upper bound on ρ
  emphasis: false
  emphasis_beta: null     # the follow-on trace's decay, if not γ
  emphasis_steps: 0       # build the follow-on trace from only this many earlier steps; 0 for all
  interest: null          # a number per state, or package.function of a batch of observations
  # Less variance
  average: false          # report the mean of the weights (Polyak-Ruppert)
  average_from: 0         # ... since this step
  usage: false            # weighted importance sampling: step sizes optim.lr / usage
  usage_kappa: auto       # the rate at which usage is forgotten
  usage_initial: auto
  # Acting
  behavior: auto          # epsilon_greedy, softmax, or fixed: the problem's own, else uniform
  policy: auto            # the target policy: behavior, greedy, or fixed
  epsilon: auto           # ε, after explore_steps
  epsilon_start: 1.0
  temperature: auto       # of softmax, after explore_steps
  temperature_start: 1.0
  explore_steps: auto     # the steps over which those two change linearly; 0 for constant
  # Deep learning
  replay: 0               # the replay memory's capacity; 0 learns from each step as it comes
  batch_size: 32
  rollout: 0              # or collect this many steps in each environment, and then learn from them:
  epochs: auto            # ... in this many passes
  minibatches: auto       # ... each split into this many updates
  learning_starts: 0
  target_every: 0         # the steps between copies to a target network; 0 for none
  target_rate: null       # or a soft one, which moves this share of the way to the weights each update
  ridge: 0                # κ: each update also takes optim.lr × κ × w off the weights of the values
  heads: 1                # how many sets of values the network gives, for rule=iterated
  double: false           # double Q: the trained network chooses, the target network values
  normalize: false        # standardise observations and scale rewards by running statistics

env:
  name: ???
  gamma: auto             # the problem's own
  time_limit: auto        # truncate episodes after this many steps; 0 or null for no limit
  policy: null            # to predict without a model: probabilities, a run folder or package.function

features:
  name: auto              # set by the features= group
  low: null               # the bounds that features cover, if not the environment's
  high: null
  sparse: auto            # give binary features to a linear network as indices, if the rule allows

optim:
  name: ???
  lr: auto                # used as given
  decay_steps: auto       # if not 0, the step size changes linearly over this many steps
  decay_to: auto          # ... to this share of lr
  clip_norm: auto         # an upper bound on the norm of the whole gradient; 10 with rollouts, else null
