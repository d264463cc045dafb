"""What assignments 12 and 13 train, and what they train against: a small GPT, and a skim agent as a reward model."""
