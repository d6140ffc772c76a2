"""Many runs: where they execute, how many it takes, and the questions they answer."""
