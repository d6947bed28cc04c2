"""How well the linear test on a network's gradients foretells divergence: docs/networks.md."""

import tempfile

import torchtd

CASES = {
    "Baird, 32 ReLU units": {"env": "baird"},
    "Baird, 256 ReLU units": {"env": "baird", "net": {"hidden": [256]}},
    "Baird, 2 × 32 ReLU units": {"env": "baird", "net": {"hidden": [32, 32]}},
    "Baird, 32 tanh units": {"env": "baird", "net": {"activation": "tanh"}},
    "Baird, layer norm": {"env": "baird", "net": {"layer_norm": True}},
    "w → 2w": {"env": "w_to_2w"},
    "Collision": {"env": "collision"},
    "a random MDP": {"env": "random_mdp"},
}


def diverging(diverged):
    return f"{diverged.sum()} of {len(diverged)}"


print("| problem and network | fail at the start | pass | fail at step 2,000 | pass |")
print("|---|---|---|---|---|")
for name, keys in CASES.items():
    with tempfile.TemporaryDirectory() as out:
        result = torchtd.run(
            algo="td",
            env=keys["env"],
            net={"name": "mlp"} | keys.get("net", {}),
            optim={"lr": 0.002},
            steps=20_000,
            eval_every=2000,
            num_seeds=500,
            metrics=["rmsve", "least_eigenvalue"],
            out=out,
        )
        fails, diverged = ~(result["least_eigenvalue"][0] >= 0), result.diverged[0]
    cells = [diverging(diverged[fails[:, i] == x]) for i in (0, 1) for x in (True, False)]
    print("|", " | ".join([name, *cells]), "|", flush=True)
