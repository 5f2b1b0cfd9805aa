"""The candidates that a search chooses from: a rule's tilings, or the draws of a user's schedule function."""
