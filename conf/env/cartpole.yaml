# CartPole-v1, in tensors
name: cartpole
time_limit: 500
policy: null  # to predict: probabilities, a run folder or package.function; else uniform
