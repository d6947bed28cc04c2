"""One run of TDC on Baird as a plain NumPy loop. Prints its steps per second and final RMSVE."""

import time

import numpy as np

STEPS = 300_000
table = np.column_stack([np.diag([2.0] * 6 + [1]), [1.0] * 6 + [2]])
w, h, x = np.array([1.0] * 6 + [10, 1]), np.zeros(8), table[0]
began = time.perf_counter()
for state in np.random.default_rng(0).integers(7, size=STEPS).tolist():
    onward, rho = table[state], 7.0 * (state == 6)
    delta, estimate = 0.99 * (w @ onward) - w @ x, h @ x
    w += 0.005 * rho * (delta * x - 0.99 * estimate * onward)
    h += 0.05 * (rho * delta - estimate) * x
    x = onward
print(STEPS / (time.perf_counter() - began), np.sqrt(np.mean((table @ w) ** 2)))
