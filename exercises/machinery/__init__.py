"""What marks the assignments, and what writes the handout. The checks themselves are in checks/."""
