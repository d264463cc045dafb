"""The comparisons that the written questions ask about: on a harder toy, and on real text. No check depends on them."""
