"""Passes from one ML Program to another. Each gives a new program, and reads weights lazily."""
