"""From a recognised operation and a small record of choices to a scheduled function and its layouts."""
