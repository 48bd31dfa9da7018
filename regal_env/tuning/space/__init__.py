"""Search spaces of kernel configurations."""
