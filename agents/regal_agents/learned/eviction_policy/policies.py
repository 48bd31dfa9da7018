"""Loading a saved eviction policy without torch."""

from regal_agents.learned.eviction_policy.constants import NAME
from regal_agents.learned.eviction_policy.features import CONTEXT_FEATURES, FEATURES
from regal_agents.learned.scorer.weights import ScorerWeights, load_scorer
from regal_env.toolkit.files import PathLike, PolicyMetadata


def load(policy: PathLike | None) -> tuple[PolicyMetadata, ScorerWeights]:
    """Load a folder's policy, the pretrained policy of that name, or for None the default."""
    return load_scorer(policy, NAME, len(FEATURES), len(CONTEXT_FEATURES))
