"""The loop in native code: trace the step, compile it with AOTInductor, and cache the result.

Every private name that torchtd takes from torch is in this package. If a new torch breaks one,
runs fall back to the eager loop.
"""
