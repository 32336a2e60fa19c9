"""What all commands share: finding them, their common options, and their output."""
