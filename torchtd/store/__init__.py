"""The run folder: its files, their migrations, statistics over seeds and TensorBoard."""
