# Values for the keys that are `auto`, found for each setting of a grid. Each entry whose `when`
# holds applies, and later entries win. The `defaults` of the rule and of the problem follow these.
#
# `when` tests keys, those that an earlier entry filled in too, and what the parts are:
#   control: the run learns action values      replayed: it learns from a replay buffer
#   rollouts: it learns from rollouts          discrete: the observations are discrete
#   finite: the problem is an MDP              task: it is a Task with continuous observations
#   coordinates: the size of an observation    theory: the rule's, as in tdc
#   net, optim: the built-in option that the part is, or derives from
#   deep: the network is neither linear, an averager nor the spiral
#
# `set` may give eval.max_steps too, where that is null. It may also give three values that
# are not keys:
#   points: how many evaluation points a run gets
#   steps_per_episode: a guess, by which engine=auto judges a budget in episodes
#   lr_per_norm: optim.lr is this over the largest x·x and the largest ρ
#
# A step size of plain SGD is then lowered where one sampled update could overshoot. An optimizer
# that no entry names keeps its constructor's step size.
# A step size, ε or temperature that the user gives is constant, unless they ask for a schedule too.

- set:
    steps: 3000
    num_envs: 1
    points: 100
    steps_per_episode: 10
    divergence.error_factor: 10
    dtype: float32
    features.name: own
    net.hidden: [32]
    net.activation: relu
    net.layer_norm: false
    net.sparsity: 0
    optim.decay_steps: 0
    optim.decay_to: 0
    algo.aux_lr_ratio: 1
    algo.reward_lr_ratio: 1
    algo.usage_kappa: 0.01
    algo.usage_initial: 10
    algo.behavior: epsilon_greedy
    algo.policy: behavior
    algo.epsilon: 0
    algo.temperature: 1
    algo.explore_steps: 0
    algo.lam: 0
    algo.replay: 50000
    algo.batch_size: 32
    algo.learning_starts: 500
    algo.rollout: 64
    algo.epochs: 4
    algo.minibatches: 16
    algo.target_every: 0
    algo.normalize: false
    algo.scale_by: returns
    optim.clip_norm: null
- when: {algo.target_rate: null}
  set: {algo.target_every: 250}
- when: {updates: expected}
  set: {dtype: float64, steps: 1000}
- when: {algo.n: 1, algo.replay: 0}
  set: {algo.lam: 0.7}
- when: {rollouts: true}
  set: {num_envs: 32, algo.replay: 0, algo.learning_starts: 0}
- when: {algo.target: greedy}
  set: {algo.policy: greedy}
- when: {deep: true}
  set: {points: 20}

# Problems
- when: {algo.differential: true}
  set: {env.gamma: 1}
- when: {finite: false}
  set: {steps: 100000, points: 20, steps_per_episode: 200, net.hidden: [64, 64]}
- when: {task: true, coordinates: [1, 2, 3, 4, 5, 6], net: linear}
  set: {features.name: tiles}

# Step sizes, by optimizer and network
- when: {optim: sgd}
  set: {lr_per_norm: 0.05}
- when: {optim: sgd, algo.episodic: true}
  set: {lr_per_norm: 0.005}
- when: {optim: sgd, deep: true}
  set: {optim.lr: 0.002}
- when: {optim: &adaptive [adam, adamw, radam, rmsprop]}
  set: {optim.lr: 0.005}
- when: {optim: *adaptive, deep: true}
  set: {optim.lr: 0.0005}
- when: {optim: adagrad}
  set: {optim.lr: 0.25}
- when: {optim: adagrad, deep: true}
  set: {optim.lr: 0.02}

# Prediction
- when: {algo.emphasis: true, control: false, net: linear, optim: sgd}
  set: {lr_per_norm: 0.01}
- when: {net: spiral, optim: sgd}
  set: {optim.lr: 1.0e-5}
- when: {net: spiral, theory: [gtd2, tdc, tdrc]}
  set: {algo.aux: tangent}
- when: {net: spiral, optim: sgd, theory: [gtd2, tdc, tdrc]}
  set: {optim.lr: 1.0e-4, algo.aux_lr_ratio: 0.1}
- when: {net: spiral, optim: sgd, theory: gtd2, updates: sampled}
  set: {optim.lr: 3.0e-5, algo.aux_lr_ratio: 1}
- when: {net: spiral, optim: sgd, algo.emphasis: true, updates: sampled}
  set: {optim.lr: 1.0e-5, algo.aux_lr_ratio: 0.1}
- when: {net: spiral, optim: sgd, theory: [gtd2, tdc], updates: expected}
  set: {optim.lr: 0.001}
- when: {net: averager, optim: sgd}
  set: {optim.lr: 0.05}
- when: {algo.usage: true, optim: sgd}
  set: {optim.lr: 1, algo.aux_lr_ratio: 0.001}

# Control
- when: {control: true}
  set: {steps: 100000, points: 20, algo.epsilon: 0.1}
- when: {control: true, algo.lam: 0, net: linear, optim: sgd, algo.emphasis: false}
  set: {lr_per_norm: 0.2}

# Deep control
- when: {control: true, finite: false, deep: true}
  set: {algo.epsilon: 0.02, algo.explore_steps: 10000}
- when: {control: true, replayed: true, task: true, deep: true, optim: &adams [adam, adamw, radam]}
  set: {steps: 150000, optim.lr: 0.001, optim.decay_steps: 100000, optim.decay_to: 0.02}
- when: {control: true, replayed: true, task: true, deep: true, optim: *adams, algo.n: 1}
  set: {optim.decay_steps: 150000}
- when: {control: true, replayed: true, net: conv}
  set: {steps: 500000, algo.epsilon: 0.01, algo.explore_steps: 30000, algo.batch_size: 16, algo.replay: 100000, algo.learning_starts: 2000}
- when: {control: true, replayed: true, net: conv, optim: *adams}
  set: {optim.lr: 0.0003}

# Streaming control, after Elsayed, Vasan & Mahmood (2024). QRC(λ) has its own.
- when: {algo.name: stream_q, deep: true}
  set: {net.activation: leaky_relu, net.layer_norm: true, net.sparsity: 0.9}
- when: {algo.name: stream_q, deep: true, finite: false}
  set: {algo.normalize: true}
- when: {algo.name: stream_q, net: mlp, optim: peak}
  set: {optim.lr: 0.001}
- when: {algo.name: stream_q, net: conv}
  set: {steps: 5000000, algo.epsilon: 0.01, algo.explore_steps: 1000000}

# Control from rollouts, after PQN (Gallici et al. 2024)
- when: &rolled {control: true, rollouts: true, deep: true}
  set:
    steps: 500000
    algo.lam: 0.95
    algo.epsilon: 0.2
    algo.explore_steps: 100000
    net.layer_norm: true
    net.hidden: [128, 128]
- when: {<<: *rolled, finite: false}
  set: {algo.normalize: true}
- when: {<<: *rolled, optim: *adams}
  set: {optim.lr: 0.0005, optim.decay_steps: 500000, optim.decay_to: 0.02, optim.clip_norm: 10}
- when: {<<: *rolled, net: conv}
  set:
    steps: 10000000
    num_envs: 128
    algo.rollout: 32
    algo.epochs: 2
    algo.minibatches: 32
    algo.lam: 0.65
    algo.epsilon: 0.05
    algo.explore_steps: 1000000
    algo.normalize: false
- when: {<<: *rolled, net: conv, optim: *adams}
  set: {optim.decay_steps: 10000000}
