# linear, which is a table, for up to 16,384 discrete states; else mlp
name: auto
