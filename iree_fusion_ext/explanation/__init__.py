"""What `explain` shows: a model's dispatches, their cost, and why each boundary between two is still there."""
