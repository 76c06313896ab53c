"""Faster ways to repeat a training step. loop.py alone uses them, and decides when."""
