# linear, which is a table, for up to 16,384 discrete states; else mlp, or the task's own choice
name: auto
