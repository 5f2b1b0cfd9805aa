"""The known cores, one module for each origin."""
