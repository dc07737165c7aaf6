"""What `hepgamma inspect` does: say what files hold, as far as their contents show it."""
