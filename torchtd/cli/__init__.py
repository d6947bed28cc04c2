"""What the commands share: Hydra, multiruns, help and what is printed."""
