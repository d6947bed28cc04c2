# sgd for a table; else adam
name: auto
