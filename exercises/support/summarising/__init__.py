"""What assignment 9 adds for real news: a pretrained start, and a beam search."""
