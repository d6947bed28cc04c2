"""One run's step, as pure functions of tensors: act, observe, update."""
