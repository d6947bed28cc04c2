# Values for the keys that are `auto`, found for each setting of a grid. Each rule whose `when`
# holds applies, and later rules win.
# `when` may test a key that an earlier rule filled in. Three names are not keys:
#   points: how many evaluation points a run gets
#   steps_per_episode: a guess, by which engine=auto judges a budget in episodes
#   lr_per_norm: optim.lr is this over the largest x·x and the largest ρ
# A step size of plain SGD is then lowered where one sampled update could overshoot.
# A step size, ε or temperature that the user gives is constant, unless they ask for a schedule too.

- set:
    steps: 3000
    points: 100
    steps_per_episode: 10
    divergence.error_factor: 10
    dtype: float32
    env.gamma: 0.99
    features.name: own
    features.tiles: 8
    features.order: 3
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
    algo.target_every: 250
    algo.normalize: false
- when: {updates: expected}
  set: {dtype: float64, steps: 1000}
- when: {algo.n: 1, algo.replay: 0}
  set: {algo.lam: 0.7}
- when: {algo.target: greedy}
  set: {algo.policy: greedy}
- when: {net: [mlp, conv, custom]}
  set: {points: 20}

# Problems
- when: {env: [a_split, a_presplit, blackjack, infinite_variance, random_walk, random_walk_1000, boyan, boyan_tdrc, cliff_walking, mountain_car]}
  set: {env.gamma: 1}
- when: {env: [spiral, collision, random_mdp, maze, be_pair_1, be_pair_2]}
  set: {env.gamma: 0.9}
- when: {env: [ve_pair_1, ve_pair_2]}
  set: {env.gamma: 0}
- when: {env: file}
  set: {env.gamma: null}
- when: {algo.differential: true}
  set: {env.gamma: 1}
- when: {env: [baird, w_to_2w, tsitsiklis_van_roy]}
  set: {steps: 1000}
- when: {env: [blackjack, infinite_variance, collision, random_walk_1000, random_mdp, file, spiral], updates: sampled}
  set: {steps: 20000}
- when: {env: random_walk_1000, net: [mlp, custom, averager]}
  set: {features.name: scaled}
- when: {env: [maze, mountain_car]}
  set: {env.time_limit: null}
- when: {env: maze, env.continuing: false}
  set: {env.time_limit: 100}
- when: {env: [mountain_car, cartpole, acrobot, gym]}
  set: {steps: 100000, points: 20, steps_per_episode: 200, net.hidden: [64, 64]}
- when: {env: mountain_car}
  set: {features.name: scaled}
- when: {env: [mountain_car, cartpole, acrobot], net: linear}
  set: {features.name: tiles}
- when: {env: [cartpole, acrobot]}
  set: {features.tiles: 3}

# Step sizes, by optimizer and network
- set: {lr_per_norm: 0.05}
- when: {algo.episodic: true}
  set: {lr_per_norm: 0.005}
- when: {optim: sgd, net: [mlp, conv, custom]}
  set: {optim.lr: 0.002}
- when: {optim: [adam, rmsprop]}
  set: {optim.lr: 0.005}
- when: {optim: [adam, rmsprop], net: [mlp, conv, custom]}
  set: {optim.lr: 0.0005}
- when: {optim: adagrad}
  set: {optim.lr: 0.25}
- when: {optim: adagrad, net: [mlp, conv, custom]}
  set: {optim.lr: 0.02}

# Prediction
- when: {algo.rule: [ordinary_sampling, weighted_sampling]}
  set: {features.name: tabular, divergence.error_factor: null}
- when: {env: baird, net: linear, optim: sgd, algo.target: state, algo.lam: 0, algo.n: 1}
  set: {optim.lr: 0.01}
- when: {env: baird, net: linear, optim: sgd, algo: [gtd2, tdc, proximal_gtd2, nonlinear_gtd2, nonlinear_tdc], algo.lam: 0}
  set: {optim.lr: 0.005, algo.aux_lr_ratio: 10}
- when: {algo.emphasis: true, algo.target: state, net: linear, optim: sgd}
  set: {lr_per_norm: 0.01}
- when: {env: baird, net: linear, optim: sgd, algo: etd, updates: expected}
  set: {optim.lr: 0.03}
- when: {env: [boyan, boyan_tdrc], updates: sampled}
  set: {steps: 10000}
- when: {env: [boyan, boyan_tdrc], net: linear, optim: adagrad}
  set: {optim.lr: 1}
- when: {net: spiral, optim: sgd}
  set: {optim.lr: 1.0e-5}
- when: {net: spiral, algo.rule: [gtd2, tdc, tdrc, proximal_gtd2]}
  set: {algo.aux: tangent}
- when: {net: spiral, optim: sgd, algo.rule: [gtd2, tdc, tdrc, proximal_gtd2]}
  set: {optim.lr: 1.0e-4, algo.aux_lr_ratio: 0.1}
- when: {net: spiral, optim: sgd, algo.rule: [gtd2, proximal_gtd2], updates: sampled}
  set: {optim.lr: 3.0e-5, algo.aux_lr_ratio: 1}
- when: {net: spiral, optim: sgd, algo.emphasis: true, updates: sampled}
  set: {optim.lr: 1.0e-5, algo.aux_lr_ratio: 0.1}
- when: {net: spiral, optim: sgd, algo.rule: [gtd2, tdc], updates: expected}
  set: {optim.lr: 0.001}
- when: {net: averager, optim: sgd}
  set: {optim.lr: 0.05}
- when: {algo.usage: true, optim: sgd}
  set: {optim.lr: 1, algo.aux_lr_ratio: 0.001}

# Control
- when: {algo.target: &control [sarsa, expected, greedy]}
  set: {steps: 100000, points: 20, algo.epsilon: 0.1}
- when: {algo.target: *control, algo.lam: 0, net: linear, optim: sgd, algo.emphasis: false}
  set: {lr_per_norm: 0.2}
- when: {algo.target: *control, env: maze}
  set: {algo.explore_steps: 80000}
- when: {algo.target: *control, env: maze, algo.lam: 0, net: linear, optim: sgd}
  set: {lr_per_norm: 0.4}
- when: {algo.target: *control, env: [access_control, random_mdp, file], net: linear, optim: sgd}
  set: {lr_per_norm: 0.01}
- when: {algo.target: *control, env: access_control, net: linear}
  set: {steps: 1000000, algo.reward_lr_ratio: 0.1}
- when: {algo.target: *control, env: baird}
  set: {steps: 3000, algo.behavior: fixed}
- when: {algo.target: *control, env: baird, net: linear, optim: sgd, algo.lam: 0}
  set: {optim.lr: 0.01}
- when: {algo: greedy_gq, env: baird, net: linear, optim: sgd, algo.lam: 0}
  set: {optim.lr: 0.05, algo.aux_lr_ratio: 5}
# Zero weights are optimistic here, which is exploration enough.
- when: {algo.target: *control, env: [mountain_car, acrobot], net: linear}
  set: {algo.epsilon: 0}
- when: {algo: [sarsa, expected_sarsa, q_learning], env: mountain_car, net: linear, optim: sgd, algo.lam: 0}
  set: {lr_per_norm: 0.5}

# Deep control
- when: {env: mountain_car, net: &deep [mlp, conv, custom]}
  set: {steps: 150000}
- when: {algo.target: *control, env: &tasks [mountain_car, cartpole, acrobot, gym], net: *deep}
  set: {algo.epsilon: 0.02, algo.explore_steps: 10000}
- when: {algo.target: *control, env: acrobot, net: *deep}
  set: {algo.epsilon: 0.1}
- when: {algo: [dqn, qc, qrc], env: [mountain_car, cartpole, acrobot], net: *deep, optim: adam}
  set: {steps: 150000, optim.lr: 0.001, optim.decay_steps: 100000, optim.decay_to: 0.02}
- when: {algo: [dqn, qc, qrc], env: [mountain_car, cartpole, acrobot], net: *deep, optim: adam, algo.n: 1}
  set: {optim.decay_steps: 150000}
- when: {algo: [dqn, qc, qrc], env: cartpole, net: *deep, algo.n: 1}
  set: {algo.epsilon: 0.1}
- when: {algo: [dqn, qc, qrc], net: conv}
  set: {steps: 500000, algo.epsilon: 0.01, algo.explore_steps: 30000, algo.batch_size: 16, algo.replay: 100000, algo.learning_starts: 2000}
- when: {algo: [dqn, qc, qrc], net: conv, optim: adam}
  set: {optim.lr: 0.0003}
# Streaming, after Elelimy et al. (2025)
- when: {algo: qrc_lambda, net: *deep}
  set: {net.activation: leaky_relu, net.layer_norm: true, algo.aux_lr_ratio: 0.1}
- when: {algo: qrc_lambda, env: *tasks, net: *deep}
  set: {algo.normalize: true}
- when: {algo: qrc_lambda, net: *deep, optim: sgd}
  set: {optim.lr: 0.0005}
- when: {algo: qrc_lambda, net: conv}
  set: {net.sparsity: 0.9, algo.epsilon: 0.01, algo.explore_steps: 200000, steps: 1000000}
- when: {algo: qrc_lambda, net: conv, optim: sgd}
  set: {optim.lr: 0.0001}
