"""What glance.py needs beside its method: the bag of words, the rules to beat, and its command line."""
