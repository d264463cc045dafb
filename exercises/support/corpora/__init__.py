"""The texts of the assignments that have networks of their own: for each, a toy and a real dataset."""
