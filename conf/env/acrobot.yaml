# Acrobot-v1, in tensors
name: acrobot
time_limit: 500
policy: null  # to predict: probabilities, a run folder or package.function; else uniform
