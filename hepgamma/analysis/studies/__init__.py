"""Toys, bootstraps and systematic variations, as replicas that can be spread over workers and resumed."""
