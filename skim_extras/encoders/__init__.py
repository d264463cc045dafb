"""Pretrained encoders beyond the thesis: users' own, fine-tuning, and keeping their work on disk."""
