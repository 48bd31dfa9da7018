"""Recordings of real measurements, and tuning against them with no device."""
