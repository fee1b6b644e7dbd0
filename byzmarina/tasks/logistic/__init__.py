"""Logistic regression on two classes."""
