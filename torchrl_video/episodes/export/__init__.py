"""Writes stored episodes in the formats of other libraries."""
