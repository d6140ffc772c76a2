"""Application code that runs on app nodes."""
