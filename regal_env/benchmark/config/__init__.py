"""Study files, and their expansion into cases."""
