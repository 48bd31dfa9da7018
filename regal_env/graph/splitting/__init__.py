"""Plans that other tools can run: grouping by module, split points and device maps."""
