# CartPole-v1, in tensors
name: cartpole
_target_: torchtd.envs.classic.CartPole
