"""Launching jobs, the workers that run them, and estimates of their cost."""
