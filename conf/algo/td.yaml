# Semi-gradient TD, off-policy; algo.lam or algo.n for more steps
name: td
