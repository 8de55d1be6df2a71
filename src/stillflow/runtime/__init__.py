"""Running graphs: plans, the programs made from them, the two executors, and session state."""
