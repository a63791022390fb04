"""What an event shows to be wrong with the model, or with its tubes, before any method answers for it."""
