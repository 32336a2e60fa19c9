"""Arrays in and out, float text and comparison."""
