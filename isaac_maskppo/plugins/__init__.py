"""Our models inside other people's trainers."""
