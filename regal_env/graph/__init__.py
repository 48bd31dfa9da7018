"""Placing and scheduling computation graphs."""
