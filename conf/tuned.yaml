# Values for the keys that are `auto`. Each rule whose `when` holds applies, and later rules win.
# `when` may test a key that an earlier rule filled in. Three names are not keys:
#   points: how many evaluation points a run gets
#   steps_per_episode: a guess, by which engine=auto judges a budget in episodes
#   lr_per_norm: optim.lr is this over the largest x·x and the largest ρ

- set:
    steps: 3000
    points: 100
    steps_per_episode: 10
    device: cpu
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
    algo.aux: network
    algo.aux_lr_ratio: 1
    algo.reward_lr_ratio: 1
    algo.usage_kappa: 0.01
    algo.usage_initial: 10
    algo.behavior: epsilon_greedy
    algo.policy: behavior
    algo.epsilon: 0
    algo.explore_steps: 0
    algo.lam: 0
    algo.n: 1
    algo.cut: uncorrected
    algo.replay: 50000
    algo.batch_size: 32
    algo.learning_starts: 500
    algo.target_every: 250
    algo.double: false
    algo.normalize: false
- when: {updates: expected}
  set: {dtype: float64, steps: 1000}
- when: {algo.n: 1, algo.replay: 0}
  set: {algo.lam: 0.7}
- when: {algo.target: greedy}
  set: {algo.policy: greedy}
- when: {net: [mlp, conv, custom]}
  set: {algo.aux: head, points: 20}

# Problems
- when: {env: [a_split, a_presplit, random_walk, random_walk_1000, boyan, boyan_tdrc, cliff_walking, mountain_car]}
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
- when: {env: [collision, random_walk_1000, random_mdp, file, spiral], updates: sampled}
  set: {steps: 20000}
- when: {env: random_walk_1000, net: [mlp, custom, averager]}
  set: {features.name: scaled}
- when: {env: [maze, mountain_car]}
  set: {env.time_limit: null}
- when: {env: maze, env.continuing: false}
  set: {env.time_limit: 100}
- when: {env: [mountain_car, cartpole, acrobot, gym]}
  set: {steps: 100000, points: 20, steps_per_episode: 200, net.hidden: [64, 64]}
- when: {env: [mountain_car, acrobot]}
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
- when: {env: baird, net: linear, optim: sgd, algo.target: state}
  set: {optim.lr: 0.01}
- when: {env: baird, net: linear, optim: sgd, algo.rule: [gtd2, tdc, proximal_gtd2]}
  set: {optim.lr: 0.005, algo.aux_lr_ratio: 10}
- when: {env: baird, net: linear, optim: sgd, algo: etd, updates: expected}
  set: {optim.lr: 0.03}
- when: {algo.usage: true, optim: sgd}
  set: {optim.lr: 1, algo.aux_lr_ratio: 0.001}

# Control
- when: {algo.target: [sarsa, expected, greedy]}
  set: {steps: 100000, points: 20, algo.epsilon: 0.1}
