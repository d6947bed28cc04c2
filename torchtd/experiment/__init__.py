"""Runs a job: its batches and chunks, Gymnasium's steps, signals and recording."""
