"""Reads data files, fixes a run's features and labels, and shares the samples among the slots."""
