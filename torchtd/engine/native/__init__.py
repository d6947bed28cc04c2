"""The loop in native code. On a CPU the traced step is compiled with its loop by AOTInductor, and
cached. On a GPU it is compiled alone, and replayed as a CUDA graph.

Every private name that torchtd takes from torch to compile is in this package. If a new torch
breaks one, or the loop fails its check, runs fall back to the eager loop.
"""
