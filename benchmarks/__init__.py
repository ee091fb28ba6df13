"""Speed and memory, as ratios to peers in one run. Use an otherwise idle machine."""
