# The book's Mountain Car, with no time limit
name: mountain_car
time_limit: auto
policy: null  # to predict: probabilities, a run folder or package.function; else uniform
