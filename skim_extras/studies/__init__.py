"""A run taken step by step: its texts, its branches, the rules that it is compared with, and its report."""
