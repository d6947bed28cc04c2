"""Fixed maps from observations to features, as modules without parameters.

Dense ones have a `shape`. Binary ones return the indices of their ones, for `SparseLinear`,
and have `num_features`; `Dense` spells those out for any other network.
"""

from torchtd.features.binary import Aggregation, Dense, Tiles
from torchtd.features.dense import Fixed, Fourier, Lookup, OneHot, Raw, Scaled

__all__ = ["Aggregation", "Dense", "Fixed", "Fourier", "Lookup", "OneHot", "Raw", "Scaled", "Tiles"]
