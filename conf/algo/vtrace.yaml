# V-trace: TD with ratios clipped at 1
name: vtrace
rho_clip: 1
