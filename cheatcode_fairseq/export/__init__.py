"""`cheatcode export`: the hardest lines as a challenge set."""
