format: 1
versions:
  torchtd: 0.1.0
  torch: 2.13.0+cu130
steps: 23
episodes: null
eval_every: 10
eval_per_decade: null
metrics: null
seed: 0
num_seeds: 2
updates: sampled
device: cpu
dtype: float64
engine: eager
workers: 2
chunk_runs: 3
block_runs: null
out: grid
checkpoint_seconds: 60.0
eval:
  episodes: 1
  max_steps: 20
divergence:
  weight_norm: 1000000.0
  error_factor: 10.0
algo:
  name: tdc
  target: state
  lam:
  - 0.0
  - 0.5
  n: 1
  episodic: false
  differential: false
  reward_lr_ratio: 1.0
  rule: tdc
  error: squared
  aux: network
  aux_lr_ratio: 1.0
  beta: 1.0
  rho_on_aux: false
  curvature: true
  cut: importance
  rho_clip: null
  emphasis: false
  emphasis_beta: null
  interest: null
  first_visit: true
  per_decision: false
  horizon: 16
  average: false
  average_from: 0
  usage: false
  usage_kappa: 0.01
  usage_initial: 10.0
  behavior: epsilon_greedy
  policy: behavior
  epsilon: 0.0
  epsilon_start: 1.0
  temperature: 1.0
  temperature_start: 1.0
  explore_steps: 0
  replay: 0
  batch_size: 32
  learning_starts: 0
  target_every: 0
  double: false
  normalize: false
env:
  name: baird
  gamma: 0.99
  time_limit: null
  on_policy: false
features:
  name: own
  tilings: 8
  tiles: 8
  order: 3
  bins: 10
  low: null
  high: null
optim:
  name: sgd
  lr: 0.00143
  decay_steps: 0
  decay_to: 0.0
  weight_decay: 0.0
  momentum:
  - 0.0
  - 0.5
  dampening: 0.0
  nesterov: false
net:
  name: linear
  initial: null
chosen:
- device
- engine
- workers
- divergence.error_factor
- algo.reward_lr_ratio
- algo.aux
- algo.aux_lr_ratio
- algo.usage_kappa
- algo.usage_initial
- algo.behavior
- algo.policy
- algo.epsilon
- algo.temperature
- algo.explore_steps
- env.gamma
- features.name
- features.tiles
- features.order
- optim.lr
- optim.decay_steps
- optim.decay_to
