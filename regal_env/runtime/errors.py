"""The warnings of a model that follows a plan. Importing them doesn't import PyTorch."""


class MemoryLimitWarning(UserWarning):
    """A call of a compiled model may use more memory than the limit that it was compiled with.

    Its results are still correct. The message says which assumption of the plan doesn't hold.
    """


class ReplanningWarning(UserWarning):
    """A compiled model has been planned many times, because its inputs or attributes keep changing.

    Planning takes seconds, so padding the inputs to a few shapes makes training much faster.
    """
