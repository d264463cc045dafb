"""What assignment 12 trains, and what it trains against: a small GPT, and a skim agent as its reward model."""
