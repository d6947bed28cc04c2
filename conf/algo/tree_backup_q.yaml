# Tree backup(λ) towards the greedy policy
name: tree_backup_q
target: greedy
cut: tree_backup
lam: auto
