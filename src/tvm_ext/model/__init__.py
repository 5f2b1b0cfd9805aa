"""Whole models, from a source file to a program."""
