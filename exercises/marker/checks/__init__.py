"""The checks: one file for each assignment, under the assignment's own name, with its learning checks in LEARNING.

A check is named for what it proves. It says which inputs are drawn and what is called, and holds no answer.
An exact check is `of` some of the student's functions, and comes after the checks of any others that those call.
"""
