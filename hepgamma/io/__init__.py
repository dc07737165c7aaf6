"""Ntuples to checked columns, and saved models."""
