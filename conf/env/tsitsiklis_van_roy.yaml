# w to 2w with a loop, where even least-squares DP diverges
name: tsitsiklis_van_roy
_target_: torchtd.envs.counterexamples.tsitsiklis_van_roy
end_prob: 0.01
