# python -m torchtd.train algo=tdc env=file env.file=examples/corridor.yaml
gamma: 0.9
start: hall
states:
  hall:
    features: [1, 0]
    behavior: {walk: 1/2, wait: 1/2}
    target: walk
    actions:
      walk:
        - {to: door, prob: 0.8}
        - {to: hall, prob: 0.2, reward: -1}
      wait: {to: hall}
  door:
    features: [1, 1]
    actions:
      walk: {to: end, reward: 10}
