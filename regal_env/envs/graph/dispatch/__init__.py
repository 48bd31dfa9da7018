"""The environment `regal/GraphDispatch-v0`, and the compiled functions that it is built from."""
