from hypothesis import settings
from hypothesis.internal.conjecture import providers

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

# Hypothesis also draws on the literals of whichever local modules are loaded, so its cases would depend on the order
# of the tests. It has no setting for this, which is why pyproject.toml pins its version.
providers._get_local_constants = providers.Constants
