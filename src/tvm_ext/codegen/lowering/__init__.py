"""The first half of the codegen: from one function to tile operations, with no addresses or tokens."""
