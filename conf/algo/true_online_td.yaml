# True online TD(λ), for linear values
name: true_online_td
rule: true_online
lam: auto
