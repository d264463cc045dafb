"""What assignment 11 adds for real dialogues: talkers that start from distilgpt2."""
