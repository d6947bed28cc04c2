# Tree backup(λ) for state values
name: tree_backup
cut: tree_backup
lam: 0.9
