"""The checks: one file for each assignment, under the assignment's own name, with a list called CHECKS.

A check is named for what it proves. It says which inputs are drawn and what is called, and holds no answer.
"""
