"""Puts the stages together, from two builds to one immutable `Diff`."""
