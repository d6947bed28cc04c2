"""What the commands share: Hydra, sweeps, help and what is printed."""
