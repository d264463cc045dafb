"""Whole experiments, which the written questions ask about: --hard and --news. No check depends on them."""
