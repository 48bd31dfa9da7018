"""The former location of `SuiteHardwareWarning`."""

from regal_env.graph.suite_hardware import SuiteHardwareWarning as SuiteHardwareWarning
