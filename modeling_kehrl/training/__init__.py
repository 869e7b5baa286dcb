"""Training runs under the stock Trainer."""
