"""`GraphPolicy`, under the import path that the manual documents and saved models name."""

from regal_agents.learned.sb3.graph_policy import GraphPolicy as GraphPolicy
